#include "ops/quantized/packing.h"

#include <algorithm>
#include <array>

#include "base/memory.h"
#include "graph/evaluate.h"
#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops {

int64_t code_bits(const Attributes& attributes, std::string_view name, int64_t fallback) {
  const int64_t bits = bounded(attributes, name, 1, fallback);
  if (bits != 2 && bits != 4 && bits != 8)
    unsupported("attribute \"{}\": expected 2, 4 or 8, got {}", name, bits);
  return bits;
}

Packing Packing::of(const Attributes& attributes) {
  const Packing packing{bounded(attributes, "N", 0), bounded(attributes, "K", 0),
                        code_bits(attributes, "bits"), bounded(attributes, "block_size", 1),
                        attributes.get<int64_t>("accuracy_level", 0) == kInt8Accuracy};
  if (packing.block % 4 != 0)
    invalid("attribute \"block_size\": expected a multiple of 4, got {}", packing.block);
  if (flag(attributes, "weight_prepacked"))
    unsupported("attribute \"weight_prepacked\" is not supported");
  return packing;
}

void Packing::load_zeros(const Tensor& zeros, int64_t column, std::span<double> out) const {
  if (!zeros) return std::fill(out.begin(), out.end(), 1 << (bits - 1));
  if (zeros.type() != DataType::UInt8) return load<double>(zeros, out, column * blocks());
  const std::uint8_t* codes = zeros.data<std::uint8_t>().data() + (column * bytes_for(blocks()));
  for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = code_at(codes, i, bits);
}

Fact Packing::unpacked(const Fact* codes, const Fact* scales, const Fact* zeros) const {
  const std::array<const Fact*, 4> inputs{codes, scales, zeros};
  return infer_outputs(UnpackNBits(*this), inputs, 1)[0];
}

Tensor Packing::unpacked(Inputs inputs, const Workers& workers) const {
  return evaluate(UnpackNBits(*this), {inputs[1], inputs[kScalesInput], inputs[kZerosInput]}, 1,
                  workers)[0];
}

bool has_constant_packing(const Node& product) {
  const Value* zeros = product.inputs[kZerosInput];
  return product.inputs[1]->is_constant() && product.inputs[kScalesInput]->is_constant() &&
         (zeros == nullptr || zeros->is_constant());
}

Tensor as_codes(const Tensor& integers, int64_t block) {
  const int bits = element_bits(integers.type());
  const bool is_signed = integers.type() == DataType::Int4 || integers.type() == DataType::Int8;
  const auto flip = static_cast<std::byte>(is_signed ? 1 << (bits - 1) : 0);
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  Shape shape = integers.shape();
  const int64_t length = shape.back();
  const int64_t row_bytes = shape.back() = ceil_divide(round_up(length, block) * bits, 8);
  Tensor codes = returnable_tensor(DataType::UInt8, std::move(shape));
  std::ranges::fill(codes.bytes(), std::byte{});
  const std::byte* from = integers.bytes().data();
  for (int64_t start = 0; start < std::ssize(codes); start += row_bytes) {
    std::byte* const row = &codes.bytes()[start];
    for (int64_t i = 0; i < length; ++i)
      row[i * bits / 8] |= ((*from++ & mask) ^ flip) << (i * bits % 8);
  }
  return codes;
}

std::string UnpackNBits::encoding() const {
  return format("{} by {}", packing_.bits, packing_.block);
}

DataType UnpackNBits::output_type(InputTypes inputs, std::size_t /*index*/) const {
  if (inputs[0] != DataType::UInt8) invalid("B: expected uint8, got {}", type_name(inputs[0]));
  expect_type(inputs[1], Types::Float, "scales");
  if (inputs[2] != DataType::UInt8) expect_type(inputs[2], Types::Float, "zero_points");
  expect_type(inputs[3], Types::Index, "g_idx");
  return DataType::Float32;
}

void UnpackNBits::infer(InputFacts inputs, OutputFacts outputs) const {
  const int64_t rows = packing_.columns;
  const int64_t blocks = packing_.blocks();
  // Older models have these flat.
  const auto expect_rows = [&](const Fact* fact, int64_t each, std::string_view what) {
    if (fact == nullptr || !differs(product(fact->dims()), checked_multiply(rows, each))) return;
    invalid("{}: expected {} rows of {}, got {}", what, rows, each, to_string(fact->dims()));
  };
  const bool packs_zeros = inputs[2] != nullptr && inputs[2]->type == DataType::UInt8;
  expect_rows(inputs[0], packing_.column_bytes(), "B");
  expect_rows(inputs[1], blocks, "scales");
  expect_rows(inputs[2], packs_zeros ? packing_.bytes_for(blocks) : blocks, "zero_points");
  expect_shape(inputs[3], {packing_.depth}, "g_idx");
  outputs[0].shape = Dims{rows, packing_.depth};
}

void UnpackNBits::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const int64_t depth = packing_.depth;
  const int64_t blocks = packing_.blocks();
  std::vector<int64_t> block_of = inputs[3] ? to_integers(inputs[3]) : std::vector<int64_t>(depth);
  for (int64_t k = 0; k < depth; ++k) {
    if (!inputs[3]) block_of[k] = k / packing_.block;
    if (block_of[k] < 0 || block_of[k] >= blocks)
      invalid("g_idx: expected 0 to {}, got {}", blocks - 1, block_of[k]);
  }
  workers.share(packing_.columns, 8 * depth, [&](int64_t begin, int64_t end) {
    std::vector<double> scales(blocks);
    std::vector<double> zeros(blocks);
    float* out = outputs[0].data<float>().data() + (begin * depth);
    for (int64_t row = begin; row < end; ++row) {
      load<double>(inputs[1], scales, row * blocks);
      packing_.load_zeros(inputs[2], row, zeros);
      const std::uint8_t* codes = &inputs[0].data<std::uint8_t>()[row * packing_.column_bytes()];
      for (int64_t k = 0; k < depth; ++k) {
        const int code = code_at(codes, k, packing_.bits);
        *out++ = static_cast<float>((code - zeros[block_of[k]]) * scales[block_of[k]]);
      }
    }
  });
}

}  // namespace ferrule::ops
