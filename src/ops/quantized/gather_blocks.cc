#include "ops/quantized/gather_blocks.h"

#include <algorithm>

#include "ops/loops.h"
#include "ops/quantized/packing.h"
#include "ops/rules.h"

namespace ferrule::ops {

/// Reads the floats that the inputs stand for.
class GatherBlockQuantized::Table {
 public:
  Table(const GatherBlockQuantized& op, Inputs inputs)
      : shape(inputs[0].shape()),
        op_(op),
        codes_(inputs[0]),
        scales_(inputs[2]),
        zeros_(inputs[3]),
        axis_(resolve_axis(op.quantize_axis, shape.size())) {
    shape.back() *= op.codes_per_element(codes_.type());
    block_ = op.block > 0 ? op.block : shape[axis_];
  }

  /// Fills `values` with the elements from `offset` on.
  void read(int64_t offset, std::span<double> values) const {
    read_codes(codes_, offset, values);
    while (!values.empty()) {
      const int64_t column = offset % shape.back();
      const int64_t alike = axis_ + 1 == shape.size()
                                ? std::min(block_ - (column % block_), shape.back() - column)
                                : 1;
      const auto [scale, zero] = parameters_at(offset);
      const std::span<double> run = values.first(std::min(alike, std::ssize(values)));
      for (double& value : run) value = (value - zero) * scale;
      offset += std::ssize(run);
      values = values.subspan(run.size());
    }
  }

  Shape shape;

 private:
  void read_codes(const Tensor& from, int64_t offset, std::span<double> values) const {
    if (from.type() != DataType::UInt8) return load<double>(from, values, offset);
    const std::uint8_t* const codes = from.data<std::uint8_t>().data();
    const auto read_all = [&](int64_t bits) {
      for (double& value : values) value = code_at(codes, offset++, bits);
    };
    op_.bits == 4 ? read_all(4) : read_all(op_.bits);  // The usual case gets constant shifts.
  }

  std::pair<double, double> parameters_at(int64_t offset) const {
    const Shape& sizes = scales_.shape();
    int64_t index = 0;
    int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
      if (sizes[axis] > 1) index += offset % shape[axis] / (axis == axis_ ? block_ : 1) * stride;
      stride *= sizes[axis];
    }
    std::pair<double, double> both(0, op_.default_zero);
    load<double>(scales_, {&both.first, 1}, index);
    if (!zeros_) return both;
    const int64_t row_length = zeros_.shape().back() * op_.codes_per_element(zeros_.type());
    read_codes(zeros_, (index / sizes.back() * row_length) + (index % sizes.back()),
               {&both.second, 1});
    return both;
  }

  const GatherBlockQuantized& op_;
  const Tensor& codes_;
  const Tensor& scales_;
  const Tensor& zeros_;
  std::size_t axis_;
  int64_t block_;
};

GatherBlockQuantized::GatherBlockQuantized(const Attributes& attributes, int64_t bits,
                                           int64_t default_zero)
    : gather_axis(attributes.get<int64_t>("gather_axis", 0)),
      quantize_axis(attributes.get<int64_t>("quantize_axis", 1)),
      block(bounded(attributes, "block_size", 0, 128)),
      bits(bits),
      default_zero(default_zero) {}

DataType GatherBlockQuantized::output_type(InputTypes inputs, std::size_t /*index*/) const {
  const DataType table = inputs[0];
  if (table != DataType::UInt8 && !is_small_integer(table) && !is_small_float(table))
    invalid("data: expected uint8, or integers or floats of fewer bits, got {}", type_name(table));
  common_type(std::array{table, inputs[3]}, Types::Any);
  expect_type(inputs[1], Types::Index, "indices");
  return expect_type(inputs[2], Types::Float, "scales");
}

void GatherBlockQuantized::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 1, "data");
  const int64_t sharing = codes_per_element(inputs[0]->type);
  Dims shape = inputs[0]->dims();
  shape.back() = shape.back() * sharing;
  expect_rank(inputs[2], shape.size(), "scales");
  Dims blocks = inputs[2]->dims();
  const std::size_t quantized = resolve_axis(quantize_axis, shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == quantized) {
      blocks[axis] = block > 0 ? floor_divide(shape[axis] + (block - 1), block) : 1;
    } else if (differs(blocks[axis], 1)) {
      blocks[axis] = shape[axis];
    }
  }
  expect_shape(inputs[2], blocks, "scales");
  blocks.back() = floor_divide(blocks.back() + (sharing - 1), sharing);
  expect_shape(inputs[3], blocks, "zero_points");

  const auto gathered = static_cast<std::ptrdiff_t>(resolve_axis(gather_axis, shape.size()));
  shape.insert(shape.erase(shape.begin() + gathered), inputs[1]->dims().begin(),
               inputs[1]->dims().end());
  outputs[0].shape = std::move(shape);
}

void GatherBlockQuantized::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Table table(*this, inputs);
  const Lanes lanes(table.shape, resolve_axis(gather_axis, table.shape.size()));
  const std::vector<int64_t> indices = to_integers(inputs[1]);
  const int64_t count = std::ssize(indices);
  workers.share(lanes.outer * count, 8 * lanes.inner, [&](int64_t begin, int64_t end) {
    std::array<double, kChunk> buffer;
    for (int64_t slice = begin; slice < end; ++slice) {
      const int64_t given = indices[slice % count];
      const int64_t index = given < 0 ? given + lanes.length : given;
      for (int64_t done = 0; done < lanes.inner; done += kChunk) {
        const std::span<double> values(buffer.data(), std::min(kChunk, lanes.inner - done));
        if (index < 0 || index >= lanes.length) {
          std::ranges::fill(values, 0);
        } else {
          table.read((((slice / count * lanes.length) + index) * lanes.inner) + done, values);
        }
        store<double>(values, outputs[0], (slice * lanes.inner) + done);
      }
    }
  });
}

}  // namespace ferrule::ops
