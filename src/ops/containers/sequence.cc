#include "ops/containers/sequence.h"

#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/elements.h"
#include "ops/movement/concat.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

DataType expect_sequence(DataType type) {
  if (!is_sequence(type)) invalid("expected a sequence, got {}", describe(type));
  return type;
}

DataType expect_no_container(DataType type) {
  if (is_container(type)) invalid("expected a tensor, got {}", describe(type));
  return type;
}

/// A position from `-length` to `last` as an index.
int64_t resolve_position(int64_t position, int64_t length, int64_t last) {
  if (position < -length || position > last) {
    invalid("position {} is out of range for a sequence of {} items", position, length);
  }
  return position < 0 ? position + length : position;
}

std::vector<Tensor> copy_items(const Tensor& sequence) {
  return {sequence.items().begin(), sequence.items().end()};
}

class SequenceEmpty final : public EagerOp {
 public:
  explicit SequenceEmpty(const Attributes& attributes)
      : type_(to_data_type(attributes.get<int64_t>("dtype", 1))) {}

  std::string_view name() const override { return "SequenceEmpty"; }
  Arity arity() const override { return {0}; }

  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return sequence_of(type_);
  }

  std::vector<Tensor> run(Inputs /*inputs*/, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    return {Tensor::sequence(type_, {})};
  }

 private:
  DataType type_;
};

class SequenceConstruct final : public EagerOp {
 public:
  std::string_view name() const override { return "SequenceConstruct"; }
  Arity arity() const override { return {1, Arity::kVariadic}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return sequence_of(expect_no_container(common_type(inputs, Types::Any)));
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    return {Tensor::sequence(inputs[0].type(), {inputs.begin(), inputs.end()})};
  }
};

/// An operator whose first input is a sequence, and whose last is a position in it.
class AtPosition : public EagerOp {
 public:
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs.back(), Types::Index, "position");
    return expect_sequence(inputs[0]);
  }

  void infer(InputFacts inputs, OutputFacts /*outputs*/) const final {
    expect_scalar(inputs.back(), "position");
  }

 protected:
  /// The index of an item, which is the last one if the position is omitted.
  static int64_t item_index(Inputs inputs) {
    const int64_t length = std::ssize(inputs[0]);
    return resolve_position(scalar<int64_t>(inputs.back(), -1), length, length - 1);
  }
};

class SequenceInsert final : public AtPosition {
 public:
  std::string_view name() const override { return "SequenceInsert"; }
  Arity arity() const override { return {2, 3}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    const DataType type = AtPosition::output_type(inputs, index);
    if (inputs[1] != item_type(type)) {
      invalid("expected an item of {}, got {}", describe(item_type(type)), describe(inputs[1]));
    }
    return type;
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    std::vector<Tensor> items = copy_items(inputs[0]);
    const int64_t length = std::ssize(items);
    const int64_t index = resolve_position(scalar(inputs[2], length), length, length);
    items.insert(items.begin() + index, inputs[1]);
    return {Tensor::sequence(inputs[1].type(), std::move(items))};
  }
};

class SequenceErase final : public AtPosition {
 public:
  std::string_view name() const override { return "SequenceErase"; }
  Arity arity() const override { return {1, 2}; }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    std::vector<Tensor> items = copy_items(inputs[0]);
    items.erase(items.begin() + item_index(inputs));
    return {Tensor::sequence(item_type(inputs[0].type()), std::move(items))};
  }
};

class SequenceAt final : public AtPosition {
 public:
  std::string_view name() const override { return "SequenceAt"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    return item_type(AtPosition::output_type(inputs, index));
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    return {inputs[0].items()[item_index(inputs)]};
  }
};

class SequenceLength final : public EagerOp {
 public:
  std::string_view name() const override { return "SequenceLength"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_sequence(inputs[0]);
    return DataType::Int64;
  }

  void infer(InputFacts /*inputs*/, OutputFacts outputs) const override {
    outputs[0].shape = Dims{};
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    return {Tensor::from<int64_t>({}, {std::ssize(inputs[0])})};
  }
};

/// (x, split?).
class SplitToSequence final : public EagerOp {
 public:
  explicit SplitToSequence(const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)), keep_dims_(flag(attributes, "keepdims", true)) {}

  std::string_view name() const override { return "SplitToSequence"; }
  bool shares_memory() const override { return false; }
  Arity arity() const override { return {1, 2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "split");
    return sequence_of(expect_no_container(inputs[0]));
  }

  void infer(InputFacts inputs, OutputFacts /*outputs*/) const override {
    resolve_axis(axis_, inputs[0]->rank());
    if (inputs[1] != nullptr && inputs[1]->rank() > 0) expect_rank(inputs[1], 1, "split");
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& workers) const override {
    const Tensor& x = inputs[0];
    const Strided whole = Strided::dense(x.shape());
    const std::size_t axis = resolve_axis(axis_, whole.rank());
    std::vector<Tensor> parts;
    int64_t start = 0;
    const Shape all = lengths(inputs[1], x.shape()[axis]);
    const bool drops_axis = !keep_dims_ && (!inputs[1] || inputs[1].shape().empty()) &&
                            std::ranges::count(all, 1) == std::ssize(all);
    const bool are_runs = element_count(std::span(x.shape()).first(axis)) == 1;
    const std::size_t slice_bytes = whole.strides[axis] * element_size(x.type());
    for (const int64_t length : all) {
      Shape shape = x.shape();
      shape[axis] = length;
      if (drops_axis) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
      Tensor part = Tensor::uninitialized(x.type(), std::move(shape));
      if (are_runs) {
        copy_range(x.bytes().subspan(start * slice_bytes, part.bytes().size()),
                   part.bytes().begin());
      } else {
        const Strided place = whole.sliced(axis, start, length);
        copy_part(x, place, part, Strided::dense(place.shape), workers);
      }
      parts.push_back(x.type() == DataType::String ? part.clone() : std::move(part));
      start += length;
    }
    return {Tensor::sequence(x.type(), std::move(parts))};
  }

 private:
  /// An empty tensor costs nothing, and can have an axis of any size.
  static constexpr int64_t kMaxParts = int64_t{1} << 22;

  static Shape lengths(const Tensor& split, int64_t size) {
    if (split && split.shape().size() == 1) {
      Shape listed = to_integers(split);
      int64_t total = 0;
      for (const int64_t length : listed) {
        if (length < 0) invalid("split: expected no negative length, got {}", length);
        total = checked_add(total, length);
      }
      if (total != size) invalid("split: expected lengths that sum to {}, got {}", size, total);
      return listed;
    }
    const auto length = scalar<int64_t>(split, 1);
    if (length <= 0) invalid("split: expected a positive length, got {}", length);
    const int64_t count = ceil_divide(size, length);
    if (count > kMaxParts) unsupported("{} parts are past the limit of {}", count, kMaxParts);
    Shape equal(count, length);
    if (size % length != 0) equal.back() = size % length;
    return equal;
  }

  int64_t axis_;
  bool keep_dims_;
};

class ConcatFromSequence final : public EagerOp {
 public:
  explicit ConcatFromSequence(const Attributes& attributes)
      : concat_(attributes.require<int64_t>("axis")), stacks_(flag(attributes, "new_axis")) {}

  std::string_view name() const override { return "ConcatFromSequence"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return expect_no_container(item_type(expect_sequence(inputs[0])));
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    std::vector<Tensor> items = copy_items(inputs[0]);
    if (items.empty()) invalid("expected a sequence of at least one tensor, got an empty one");
    if (stacks_) {
      for (Tensor& item : items) {
        Shape shape = item.shape();
        const std::size_t axis = resolve_axis(concat_.axis, shape.size() + 1);
        shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
        item = item.reshaped(std::move(shape));
      }
    }
    return evaluate(concat_, std::move(items));
  }

 private:
  Concat concat_;
  bool stacks_;
};

}  // namespace

OpPtr make_concat_from_sequence(const Attributes& attributes) {
  return std::make_shared<ConcatFromSequence>(attributes);
}

OpPtr make_sequence_at(const Attributes& /*attributes*/) { return std::make_shared<SequenceAt>(); }

OpPtr make_sequence_construct(const Attributes& /*attributes*/) {
  return std::make_shared<SequenceConstruct>();
}

OpPtr make_sequence_empty(const Attributes& attributes) {
  return std::make_shared<SequenceEmpty>(attributes);
}

OpPtr make_sequence_erase(const Attributes& /*attributes*/) {
  return std::make_shared<SequenceErase>();
}

OpPtr make_sequence_insert(const Attributes& /*attributes*/) {
  return std::make_shared<SequenceInsert>();
}

OpPtr make_sequence_length(const Attributes& /*attributes*/) {
  return std::make_shared<SequenceLength>();
}

OpPtr make_split_to_sequence(const Attributes& attributes) {
  return std::make_shared<SplitToSequence>(attributes);
}

}  // namespace ferrule::ops
