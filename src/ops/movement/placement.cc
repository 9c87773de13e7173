#include "ops/movement/placement.h"

#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// (x, lengths): reverses the start of each sequence.
class ReverseSequence final : public Op {
 public:
  explicit ReverseSequence(const Attributes& attributes)
      : time_(bounded(attributes, "time_axis", 0, 0)) {
    const int64_t batch = bounded(attributes, "batch_axis", 0, 1);
    if (batch + time_ != 1)
      invalid("batch_axis and time_axis: expected 0 and 1 in either order, got {} and {}", batch,
              time_);
  }

  std::string_view name() const override { return "ReverseSequence"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "sequence_lens");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    expect_shape(inputs[1], {inputs[0]->dims()[1 - time_]}, "sequence_lens");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = inputs[0].shape();
    const int64_t steps = shape[time_];
    const Strides strides{shape[1], 1};
    std::vector<int64_t> sources(shape[0] * shape[1]);
    int64_t start = 0;
    for (const int64_t length : to_integers(inputs[1])) {
      if (length < 0 || length > steps) {
        invalid("sequence_lens: expected 0 to {}, got {}", steps, length);
      }
      for (int64_t step = 0; step < steps; ++step) {
        sources[start + (step * strides[time_])] =
            start + ((step < length ? length - 1 - step : step) * strides[time_]);
      }
      start += strides[1 - time_];
    }
    const int64_t count = std::ssize(sources);
    take(inputs[0].reshaped({count, std::ssize(inputs[0]) / count}), 0, sources, outputs[0],
         workers);
  }

 private:
  int64_t time_;
};

/// (cache, update, starts?): the cache, with each batch's update written along an axis.
class TensorScatter final : public Op {
 public:
  explicit TensorScatter(const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", -2)),
        circular_(choice<bool>(attributes, "mode", {{"linear", false}, {"circular", true}})) {}

  std::string_view name() const override { return "TensorScatter"; }
  Arity arity() const override { return {2, 3}; }
  bool updates_first_input() const override { return true; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[2], Types::Index, "write_indices");
    return common_type(inputs.first(2), Types::Any);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dims shape = outputs[0].shape.emplace(inputs[0]->dims());
    const std::size_t axis = resolve_axis(axis_, shape.size());
    if (axis == 0) invalid("attribute \"axis\": {} is the axis of the batch", axis_);
    shape[axis] = Dim::unknown();
    expect_shape(inputs[1], shape, "update");
    expect_shape(inputs[2], {shape[0]}, "write_indices");
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    if (inputs[0].bytes().data() != outputs[0].bytes().data())
      copy_whole(inputs[0], outputs[0], workers);
    const Strided cache = Strided::dense(inputs[0].shape());
    const Strided update = Strided::dense(inputs[1].shape());
    const std::size_t axis = resolve_axis(axis_, cache.rank());
    const int64_t room = cache.shape[axis];
    const int64_t length = update.shape[axis];
    const std::vector<int64_t> starts = widen<int64_t>(inputs[2]);
    for (int64_t batch = 0; batch < cache.shape[0]; ++batch) {
      int64_t start = inputs[2] ? starts[batch] : 0;
      if (circular_) start = ((start % room) + room) % room;
      if (start < 0 || length > room - (circular_ ? 0 : start)) {
        invalid("an update of length {} at {} does not fit in a cache of length {}", length, start,
                room);
      }
      const auto write = [&](int64_t from, int64_t to, int64_t count) {
        copy_part(inputs[1], update.sliced(0, batch, 1).sliced(axis, from, count), outputs[0],
                  cache.sliced(0, batch, 1).sliced(axis, to, count), workers);
      };
      const int64_t head = std::min(length, room - start);
      write(0, start, head);
      write(head, 0, length - head);
    }
  }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace

OpPtr make_reverse_sequence(const Attributes& attributes) {
  return std::make_shared<ReverseSequence>(attributes);
}

OpPtr make_tensor_scatter(const Attributes& attributes) {
  return std::make_shared<TensorScatter>(attributes);
}

}  // namespace ferrule::ops
