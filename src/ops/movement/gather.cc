#include "ops/movement/gather.h"

#include <cstring>

#include "base/row_walk.h"
#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

int64_t resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    invalid("index {} is out of range for an axis of size {}", index, size);
  return index < 0 ? index + size : index;
}

/// The rows that indices select, where the data is seen as a matrix with rows of `length`.
struct Selection {
  std::vector<int64_t> rows;
  int64_t length;
};

/// Each index replaces its own position along `axis`.
struct ByElement {
  static constexpr std::string_view kScatter = "ScatterElements";

  Dims selected_shape(const Fact& data, const Fact& indices) const {
    const std::size_t along = resolve_axis(axis, data.rank());
    expect_rank(&indices, data.rank(), "indices");
    for (std::size_t i = 0; i < data.rank(); ++i) {
      const Dim& size = indices.dims()[i];
      const Dim& limit = data.dims()[i];
      if (i != along && differs(size, limit) && size.value() > limit.value()) {
        invalid("indices {} are larger than the data {} along axis {}", to_string(indices.dims()),
                to_string(data.dims()), i);
      }
    }
    return indices.dims();
  }

  Selection select(const Shape& shape, const Tensor& indices) const {
    const std::size_t along = resolve_axis(axis, shape.size());
    Strided lane_starts{indices.shape(), Strided::dense(shape).strides};
    const int64_t stride = std::exchange(lane_starts.strides[along], 0);
    std::vector<int64_t> rows = to_integers(indices);
    const RowWalk walk({Strided::dense(indices.shape()), lane_starts});
    walk.for_each([&](RowWalk::Offsets offsets) {
      for (int64_t i = 0; i < walk.length(); ++i) {
        int64_t& row = rows[offsets[0] + i];
        row = offsets[1] + (i * walk.step(1)) + (resolve_index(row, shape[along]) * stride);
      }
    });
    return {std::move(rows), 1};
  }

  int64_t axis;
};

/// The last axis of the indices holds positions along the axes that follow the batch.
struct ByTuple {
  static constexpr std::string_view kScatter = "ScatterND";

  std::optional<Dims> selected_shape(const Fact& data, const Fact& indices) const {
    expect_min_rank(&data, batch_rank + 1, "data");
    expect_min_rank(&indices, batch_rank + 1, "indices");
    const Dims& dims = data.dims();
    Dims shape = indices.dims();
    const Dim depth = shape.back();
    if (!depth.is_constant()) return std::nullopt;
    bool fits = batch_rank + depth.value() <= std::ssize(dims);
    for (int64_t i = 0; i < batch_rank; ++i) fits = fits && !differs(shape[i], dims[i]);
    if (!fits) {
      invalid("indices {} do not fit the data {} with {} batch axes", to_string(shape),
              to_string(dims), batch_rank);
    }
    shape.pop_back();
    shape.insert(shape.end(), dims.begin() + batch_rank + depth.value(), dims.end());
    return shape;
  }

  Selection select(std::span<const int64_t> shape, const Tensor& indices) const {
    const Lanes tuples(indices.shape(), batch_rank, indices.shape().size() - 1);
    const std::vector<int64_t> positions = to_integers(indices);
    Selection selection{{}, element_count(shape.subspan(batch_rank + tuples.inner))};
    if (selection.length == 0) return selection;
    auto position = positions.begin();
    for (int64_t batch = 0; batch < tuples.outer; ++batch) {
      for (int64_t tuple = 0; tuple < tuples.length; ++tuple) {
        int64_t row = batch;
        for (const int64_t size : shape.subspan(batch_rank, tuples.inner))
          row = (row * size) + resolve_index(*position++, size);
        selection.rows.push_back(row);
      }
    }
    return selection;
  }

  int64_t batch_rank;
};

DataType gathered_type(InputTypes inputs) {
  expect_type(inputs[1], Types::Index, "indices");
  return inputs[0];
}

void gather(const Tensor& data, const Selection& selection, Tensor& y) {
  take(data.reshaped({std::ssize(data) / selection.length, selection.length}), 0, selection.rows,
       y);
}

enum class Reduction : std::uint8_t { None, Add, Mul, Max, Min, Mean };

template <class T>
T reduce(Reduction reduction, T a, T b) {
  switch (reduction) {
    case Reduction::Mul:
      return multiply(a, b);
    case Reduction::Max:
      return larger(a, b);
    case Reduction::Min:
      return smaller(a, b);
    default:
      return add(a, b);
  }
}

/// Each row becomes the mean of the values that were summed in it. Integers round down.
template <class T>
void divide_by_counts(const Selection& selection, std::vector<T>& sums) {
  std::vector<int64_t> counts(sums.size() / selection.length, 1);
  for (const int64_t row : selection.rows) ++counts[row];
  auto sum = sums.begin();
  for (const int64_t count : counts) {
    for (int64_t i = 0; i < selection.length; ++i, ++sum) {
      if constexpr (std::is_same_v<T, int64_t>) {
        *sum = floor_divide(*sum, count);
      } else {
        *sum /= static_cast<T>(count);
      }
    }
  }
}

void scatter(const Tensor& data, const Selection& selection, const Tensor& updates,
             Reduction reduction, Tensor& y) {
  if (reduction == Reduction::None) {
    convert(data, y);
    const std::size_t bytes = selection.length * element_size(data.type());
    for (std::size_t i = 0; i < selection.rows.size(); ++i) {
      std::memcpy(&y.bytes()[selection.rows[i] * bytes], &updates.bytes()[i * bytes], bytes);
    }
    return;
  }
  if (is_complex(data.type())) {
    Tensor parts = complex_parts(y);
    return scatter(complex_parts(data), {selection.rows, 2 * selection.length},
                   complex_parts(updates), reduction, parts);
  }
  with_wide_type(data.type(), [&]<class T>(T) {
    std::vector<T> result = widen<T>(data);
    const std::vector<T> values = widen<T>(updates);
    auto value = values.begin();
    for (const int64_t row : selection.rows) {
      for (T& target : std::span(result).subspan(row * selection.length, selection.length)) {
        target = reduce(reduction, target, *value++);
      }
    }
    if (reduction == Reduction::Mean) divide_by_counts(selection, result);
    store<T>(result, y);
  });
}

/// (data, indices, updates). Without a reduction, the last update of an element wins.
template <class Selector>
class ScatterBy final : public Op {
 public:
  ScatterBy(Selector selector, Reduction reduction) : selector_(selector), reduction_(reduction) {}

  std::string_view name() const override { return Selector::kScatter; }
  Arity arity() const override { return {3}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "indices");
    const DataType type = common_type(std::array{inputs[0], inputs[2]}, Types::Any);
    const bool sums = reduction_ == Reduction::Add || reduction_ == Reduction::Mean;
    if (reduction_ == Reduction::None || (sums && is_complex(type))) return type;
    return expect_type(type, reduction_ == Reduction::Mean ? Types::Number : Types::NumberOrBool,
                       "the input of a reduction");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    if (const std::optional<Dims> shape = selector_.selected_shape(*inputs[0], *inputs[1]))
      expect_shape(inputs[2], *shape, "updates");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    scatter(inputs[0], selector_.select(inputs[0].shape(), inputs[1]), inputs[2], reduction_,
            outputs[0]);
  }

 private:
  Selector selector_;
  Reduction reduction_;
};

Reduction reduction_of(const Attributes& attributes) {
  using enum Reduction;
  return choice<Reduction>(
      attributes, "reduction",
      {{"none", None}, {"add", Add}, {"mul", Mul}, {"max", Max}, {"min", Min}, {"mean", Mean}});
}

}  // namespace

DataType Gather::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return gathered_type(inputs);
}

void Gather::infer(InputFacts inputs, OutputFacts outputs) const {
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  const auto along = static_cast<std::ptrdiff_t>(resolve_axis(axis, shape.size()));
  shape.insert(shape.erase(shape.begin() + along), inputs[1]->dims().begin(),
               inputs[1]->dims().end());
}

void Gather::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Shape& shape = inputs[0].shape();
  const std::size_t along = resolve_axis(axis, shape.size());
  std::vector<int64_t> indices = to_integers(inputs[1]);
  for (int64_t& index : indices) index = resolve_index(index, shape[along]);
  take(inputs[0], along, indices, outputs[0]);
}

DataType GatherElements::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return gathered_type(inputs);
}

void GatherElements::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = ByElement{axis}.selected_shape(*inputs[0], *inputs[1]);
}

void GatherElements::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  gather(inputs[0], ByElement{axis}.select(inputs[0].shape(), inputs[1]), outputs[0]);
}

DataType GatherND::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return gathered_type(inputs);
}

void GatherND::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = ByTuple{batch_rank}.selected_shape(*inputs[0], *inputs[1]);
}

void GatherND::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  gather(inputs[0], ByTuple{batch_rank}.select(inputs[0].shape(), inputs[1]), outputs[0]);
}

OpPtr make_gather(const Attributes& attributes) {
  return std::make_shared<Gather>(attributes.get<int64_t>("axis", 0));
}

OpPtr make_gather_elements(const Attributes& attributes) {
  return std::make_shared<GatherElements>(attributes.get<int64_t>("axis", 0));
}

OpPtr make_gather_nd(const Attributes& attributes) {
  return std::make_shared<GatherND>(bounded(attributes, "batch_dims", 0, 0));
}

OpPtr make_scatter_elements(const Attributes& attributes) {
  return std::make_shared<ScatterBy<ByElement>>(ByElement{attributes.get<int64_t>("axis", 0)},
                                                reduction_of(attributes));
}

OpPtr make_scatter_nd(const Attributes& attributes) {
  return std::make_shared<ScatterBy<ByTuple>>(ByTuple{0}, reduction_of(attributes));
}

}  // namespace ferrule::ops
