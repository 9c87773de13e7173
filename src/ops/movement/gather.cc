#include "ops/movement/gather.h"

#include <cstring>

#include "base/row_walk.h"
#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

[[noreturn]] void refuse_index(int64_t index, int64_t size) {
  invalid("index {} is out of range for an axis of size {}", index, size);
}

inline int64_t resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) refuse_index(index, size);
  return index < 0 ? index + size : index;
}

/// The rows that indices select, where the data is seen as a matrix with rows of `length`.
struct Selection {
  std::vector<int64_t> rows;
  int64_t length;
};

/// Each index replaces its own position along `axis`.
struct ByElement {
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

  Selection select(const Shape& shape, const Tensor& indices, const Workers& workers) const {
    const std::size_t along = resolve_axis(axis, shape.size());
    const auto slice = shape.begin() + std::ssize(indices.shape());
    Strided lane_starts{indices.shape(), Strided::dense({shape.begin(), slice}).strides};
    const int64_t stride = std::exchange(lane_starts.strides[along], 0);
    std::vector<int64_t> rows = to_integers(indices);
    const RowWalk walk({Strided::dense(indices.shape()), lane_starts});
    workers.share(walk.rows(), 4 * walk.length(), [&](int64_t begin, int64_t end) {
      walk.for_each(begin, end, [&, stride, size = shape[along]](RowWalk::Offsets offsets) {
        const int64_t step = walk.step(1);
        int64_t lane = offsets[1];
        for (int64_t& row : std::span(rows).subspan(offsets[0], walk.length())) {
          row = lane + (resolve_index(row, size) * stride);
          lane += step;
        }
      });
    });
    return {std::move(rows), element_count({slice, shape.end()})};
  }

  int64_t axis;
};

/// The last axis of the indices holds positions along the axes that follow the batch.
struct ByTuple {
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

  Selection select(std::span<const int64_t> shape, const Tensor& indices,
                   const Workers& workers) const {
    const Lanes tuples(indices.shape(), batch_rank, indices.shape().size() - 1);
    const std::vector<int64_t> positions = to_integers(indices);
    Selection selection{{}, element_count(shape.subspan(batch_rank + tuples.inner))};
    if (selection.length == 0) return selection;
    selection.rows.resize(tuples.outer * tuples.length);
    const std::span<const int64_t> sizes = shape.subspan(batch_rank, tuples.inner);
    workers.share(std::ssize(selection.rows), 4 * tuples.inner, [&](int64_t begin, int64_t end) {
      const int64_t* position = positions.data() + (begin * tuples.inner);
      for (int64_t at = begin, batch = begin / tuples.length; at < end; ++batch) {
        for (const int64_t stop = std::min(end, (batch + 1) * tuples.length); at < stop; ++at) {
          int64_t row = batch;
          for (const int64_t size : sizes) row = (row * size) + resolve_index(*position++, size);
          selection.rows[at] = row;
        }
      }
    });
    return selection;
  }

  int64_t batch_rank;
};

DataType gathered_type(InputTypes inputs) {
  expect_type(inputs[1], Types::Index, "indices");
  return inputs[0];
}

void gather(const Tensor& data, const Selection& selection, Tensor& y, const Workers& workers) {
  take(data.reshaped({std::ssize(data) / selection.length, selection.length}), 0, selection.rows, y,
       workers);
}

using Reduction = ScatterReduction;

/// `target = combine(target, update)` for the selected rows, in their order.
template <class T, class Combine>
void combine_rows(const Selection& selection, const T* update, T* y, const Combine& combine) {
  constexpr int64_t kBlock = 16 / sizeof(T);  // A loop of known length on copies is vectorised.
  const int64_t length = selection.length;
  for (const int64_t row : selection.rows) {
    T* const target = y + (row * length);
    int64_t done = 0;
    for (; done + kBlock <= length; done += kBlock) {
      std::array<T, kBlock> block;
      for (int64_t i = 0; i < kBlock; ++i) block[i] = combine(target[done + i], update[done + i]);
      std::copy_n(block.begin(), kBlock, target + done);
    }
    for (; done < length; ++done) target[done] = combine(target[done], update[done]);
    update += length;
  }
}

template <class T>
void reduce_rows(Reduction reduction, const Selection& selection, const T* updates, T* y) {
  switch (reduction) {
    case Reduction::Mul:
      return combine_rows(selection, updates, y, [](T a, T b) { return multiply(a, b); });
    case Reduction::Max:  // Which is larger is hard to foresee, so that takes no branch.
      return combine_rows(selection, updates, y,
                          [](T a, T b) { return is_nan(b) ? b : std::max(a, b); });
    case Reduction::Min:
      return combine_rows(selection, updates, y,
                          [](T a, T b) { return is_nan(b) ? b : std::min(a, b); });
    default:
      return combine_rows(selection, updates, y, [](T a, T b) { return add(a, b); });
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

void replace_rows(const Tensor& x, const Selection& selection, const Tensor& updates, Tensor& y,
                  const Workers& workers) {
  const int64_t row_bytes = selection.length * static_cast<int64_t>(element_size(y.type()));
  const std::byte* const from = updates.bytes().data();
  std::byte* const to = y.bytes().data();
  constexpr int64_t kLongRow = 256;
  if (row_bytes < kLongRow) {
    copy_whole(x, y, workers);
    return with_run_size(row_bytes, [&](auto bytes) {
      const std::byte* update = from;
      for (const int64_t row : selection.rows) {
        std::memcpy(to + (row * bytes), update, bytes);
        update += bytes;
      }
    });
  }
  // Each long row is written once, from wherever it ends up coming.
  std::vector<const std::byte*> sources(std::ssize(y) / selection.length);
  const std::byte* const kept = x.bytes().data();
  for (int64_t row = 0; row < std::ssize(sources); ++row) sources[row] = kept + (row * row_bytes);
  for (int64_t i = 0; i < std::ssize(selection.rows); ++i)
    sources[selection.rows[i]] = from + (i * row_bytes);
  workers.share(std::ssize(sources), row_bytes / 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      std::memcpy(to + (row * row_bytes), sources[row], row_bytes);
  });
}

void reduce_into(const Selection& selection, const Tensor& updates, Reduction reduction,
                 Tensor& y) {
  if (is_complex(y.type())) {
    Tensor parts = complex_parts(y);
    return reduce_into({selection.rows, 2 * selection.length}, complex_parts(updates), reduction,
                       parts);
  }
  if (y.type() == DataType::Float32 && reduction != Reduction::Mean) {
    return reduce_rows(reduction, selection, updates.data<float>().data(), y.data<float>().data());
  }
  with_wide_type(y.type(), [&]<class T>(T) {
    if (y.type() == data_type_of<T>() && reduction != Reduction::Mean) {
      return reduce_rows(reduction, selection, updates.data<T>().data(), y.data<T>().data());
    }
    std::vector<T> result = widen<T>(y);
    reduce_rows(reduction, selection, widen<T>(updates).data(), result.data());
    if (reduction == Reduction::Mean) divide_by_counts(selection, result);
    store<T>(result, y);
  });
}

void scatter(Inputs inputs, const Selection& selection, Reduction reduction, Tensor& y,
             const Workers& workers) {
  if (reduction == Reduction::None)
    return replace_rows(inputs[0], selection, inputs[2], y, workers);
  copy_whole(inputs[0], y, workers);
  reduce_into(selection, inputs[2], reduction, y);
}

DataType scattered_type(InputTypes inputs, Reduction reduction) {
  expect_type(inputs[1], Types::Index, "indices");
  const DataType type = common_type(std::array{inputs[0], inputs[2]}, Types::Any);
  const bool sums = reduction == Reduction::Add || reduction == Reduction::Mean;
  if (reduction == Reduction::None || (sums && is_complex(type))) return type;
  return expect_type(type, reduction == Reduction::Mean ? Types::Number : Types::NumberOrBool,
                     "the input of a reduction");
}

Reduction reduction_of(const Attributes& attributes) {
  using enum ScatterReduction;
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

void Gather::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Shape& shape = inputs[0].shape();
  const std::size_t along = resolve_axis(axis, shape.size());
  std::vector<int64_t> indices = to_integers(inputs[1]);
  for (int64_t& index : indices) index = resolve_index(index, shape[along]);
  take(inputs[0], along, indices, outputs[0], workers);
}

DataType GatherElements::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return gathered_type(inputs);
}

void GatherElements::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = ByElement{axis}.selected_shape(*inputs[0], *inputs[1]);
}

void GatherElements::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  gather(inputs[0], ByElement{axis}.select(inputs[0].shape(), inputs[1], workers), outputs[0],
         workers);
}

DataType GatherND::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return gathered_type(inputs);
}

void GatherND::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = ByTuple{batch_rank}.selected_shape(*inputs[0], *inputs[1]);
}

void GatherND::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  gather(inputs[0], ByTuple{batch_rank}.select(inputs[0].shape(), inputs[1], workers), outputs[0],
         workers);
}

DataType ScatterElements::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return scattered_type(inputs, reduction);
}

void ScatterElements::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_shape(inputs[2], ByElement{axis}.selected_shape(*inputs[0], *inputs[1]), "updates");
  outputs[0].shape = inputs[0]->shape;
}

void ScatterElements::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  scatter(inputs, ByElement{axis}.select(inputs[0].shape(), inputs[1], workers), reduction,
          outputs[0], workers);
}

DataType ScatterND::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return scattered_type(inputs, reduction);
}

void ScatterND::infer(InputFacts inputs, OutputFacts outputs) const {
  if (const std::optional<Dims> shape = ByTuple{0}.selected_shape(*inputs[0], *inputs[1]))
    expect_shape(inputs[2], *shape, "updates");
  outputs[0].shape = inputs[0]->shape;
}

void ScatterND::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  scatter(inputs, ByTuple{0}.select(inputs[0].shape(), inputs[1], workers), reduction, outputs[0],
          workers);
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
  return std::make_shared<ScatterElements>(attributes.get<int64_t>("axis", 0),
                                           reduction_of(attributes));
}

OpPtr make_scatter_nd(const Attributes& attributes) {
  return std::make_shared<ScatterND>(reduction_of(attributes));
}

}  // namespace ferrule::ops
