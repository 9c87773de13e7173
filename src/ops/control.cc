#include "ops/control.h"

#include <algorithm>

#include "base/spans.h"
#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// What holds whichever of two tensors it is.
Fact either(const Fact& a, const Fact& b) {
  Fact merged = without_symbols(a);
  if (!a.shape || !b.shape || a.rank() != b.rank()) return {a.type};
  for (std::size_t axis = 0; axis < a.rank(); ++axis) {
    if (!b.dims()[axis].is_constant() || differs(a.dims()[axis], b.dims()[axis])) {
      (*merged.shape)[axis] = Dim::unknown();  // NOLINT(bugprone-unchecked-optional-access)
    }
  }
  return merged;
}

template <class T>
T only_element(const Tensor& tensor, std::string_view what) {
  if (tensor.size() != 1) invalid("{}: expected one element, got {}", what, describe(tensor));
  return tensor.data<T>()[0];
}

void expect_exactly(const Fact& fact, DataType type, std::string_view what) {
  if (fact.type != type)
    invalid("{}: expected {}, got {}", what, describe(type), describe(fact.type));
}

DataType unwrapped(DataType type) { return is_optional(type) ? item_type(type) : type; }

/// A state may be optional as it enters a body and not as it leaves, or the reverse.
Tensor as_type(Tensor state, DataType type) {
  if (state.type() == type) return state;
  if (is_optional(type)) return Tensor::optional(item_type(type), std::move(state));
  if (state.items().empty()) invalid("expected {}, got an empty optional", describe(type));
  return state.items()[0];
}

/// The last value of a state, which is its first if the body never runs.
Fact final_state(const Fact& first, const Fact& next) {
  if (unwrapped(first.type) != unwrapped(next.type)) {
    invalid("the body turns a state of {} into {}", describe(first.type), describe(next.type));
  }
  return first.type == next.type ? either(next, first) : Fact{next.type};
}

Fact stack_fact(const Fact& item, int64_t axis, Dim length) {
  if (is_container(item.type)) invalid("{} cannot be stacked", describe(item.type));
  Fact stack = without_symbols(item);
  if (stack.shape) {
    const auto place = static_cast<std::ptrdiff_t>(resolve_axis(axis, item.rank() + 1));
    stack.shape->insert(stack.shape->begin() + place,
                        length.is_constant() ? length : Dim::unknown());
  }
  return stack;
}

/// The parts of a tensor at each position of an axis, without that axis.
class Layers {
 public:
  Layers(const Tensor& whole, std::size_t axis)
      : whole_(whole), first_(Strided::dense(whole.shape())), stride_(first_.strides[axis]) {
    first_.shape.erase(first_.shape.begin() + static_cast<std::ptrdiff_t>(axis));
    first_.strides.erase(first_.strides.begin() + static_cast<std::ptrdiff_t>(axis));
    are_dense_ = first_.is_dense() && whole.size() > 0;
  }

  /// A copy: a view would keep the whole alive, out of the sight of the memory limit.
  Tensor operator[](int64_t index) const {
    if (are_dense_)
      return Tensor::view(whole_.type(), first_.shape, &whole_.bytes()[start(index)]).clone();
    const Tensor part = arrange(whole_, place(index));
    return part.type() == DataType::String ? part.clone() : part;
  }

  /// Writes to the whole's memory.
  void set(int64_t index, const Tensor& item) {
    if (are_dense_) {
      copy_range(item.bytes(), &whole_.bytes()[start(index)]);
      return;
    }
    copy_strided(element_size(item.type()), item.bytes().data(), Strided::dense(item.shape()),
                 whole_.bytes().data(), place(index));
  }

 private:
  Strided place(int64_t index) const { return {first_.shape, first_.strides, index * stride_}; }
  std::size_t start(int64_t index) const { return index * stride_ * element_size(whole_.type()); }

  Tensor whole_;
  Strided first_;
  int64_t stride_;
  bool are_dense_;
};

/// Joins items along a new axis, padded with zeros to `length`. Without any items, the sizes that
/// `expected` leaves open are zero.
Tensor stack(std::span<const Tensor> items, const Fact& expected, ScanAxis way, int64_t length) {
  Shape shape;
  if (!items.empty()) {
    shape = items[0].shape();
  } else if (expected.shape) {
    for (const Dim& dim : expected.dims()) shape.push_back(dim.is_constant() ? dim.value() : 0);
  } else {
    way.axis = 0;
  }
  const std::size_t axis = resolve_axis(way.axis, shape.size() + 1);
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), length);
  const Tensor result(expected.type, shape);
  Layers layers(result, axis);
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    const Tensor& item = items[way.backwards ? std::ssize(items) - 1 - i : i];
    if (item.shape() != items[0].shape()) {
      invalid("the body gives {} and then {}, which cannot be stacked", describe(items[0]),
              describe(item));
    }
    layers.set(i, item);
  }
  return result.type() == DataType::String ? result.clone() : result;
}

/// The items that a body has given so far, for each of its last outputs.
class Stacks {
 public:
  explicit Stacks(Bodies& bodies, std::size_t first) : bodies_(bodies), first_(first) {}

  void add(std::span<Tensor> outputs) {
    items_.resize(outputs.size() - first_);
    for (std::size_t i = 0; i < items_.size(); ++i) {
      bodies_.hold(outputs[first_ + i]);
      items_[i].push_back(std::move(outputs[first_ + i]));
    }
  }

  std::span<const Tensor> items(std::size_t index) const {
    return index < items_.size() ? items_[index] : std::span<const Tensor>();
  }

  Tensor join(std::size_t index, const Fact& expected, ScanAxis way,
              std::optional<int64_t> length = {}) const {
    return stack(items(index), expected, way, length.value_or(std::ssize(items(index))));
  }

 private:
  Bodies& bodies_;
  std::size_t first_;
  std::vector<std::vector<Tensor>> items_;
};

class Loop final : public ControlOp {
 public:
  Loop(std::size_t captures, ExpectedItems expected)
      : ControlOp(captures), expected_(std::move(expected)) {}

  std::string_view name() const override { return "Loop"; }

  std::vector<Fact> results(InputFacts inputs, std::span<const Graph> bodies) const override {
    const std::size_t states = inputs.size() - captures - 2;
    const std::vector<Value*>& given = bodies[0].outputs();
    if (given.size() <= states) {
      invalid("expected the body to give a condition and {} states, got {} outputs", states,
              given.size());
    }
    expect_exactly(*inputs[0], DataType::Int64, "the trip count");
    expect_exactly(*inputs[1], DataType::Bool, "the condition");
    expect_exactly(*given[0], DataType::Bool, "the body's condition");
    std::vector<Fact> facts;
    for (std::size_t i = 1; i < given.size(); ++i) {
      facts.push_back(i <= states ? final_state(*inputs[i + 1], *given[i])
                                  : stack_fact(either(*given[i], expected_[i - 1 - states]), 0,
                                               Dim::unknown()));
    }
    return facts;
  }

  std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const override {
    const std::size_t states = inputs.size() - captures - 2;
    const auto count = only_element<int64_t>(inputs[0], "the trip count");
    bool goes_on = only_element<bool>(inputs[1], "the condition");
    std::vector<Tensor> arguments(inputs.begin(), inputs.end());
    Stacks stacks(bodies, 1 + states);
    for (int64_t index = 0; index < count && goes_on; ++index) {
      arguments[0] = Tensor::from_range({}, std::array{index});
      arguments[1] = Tensor::from_range({}, std::array{goes_on});
      std::vector<Tensor> outputs = bodies.run(0, arguments);
      goes_on = only_element<bool>(outputs[0], "the body's condition");
      for (std::size_t i = 0; i < states; ++i) {
        arguments[2 + i] = as_type(std::move(outputs[1 + i]), inputs[2 + i].type());
      }
      stacks.add(outputs);
    }
    std::vector<Tensor> results;
    for (std::size_t i = 0; i + 1 < bodies.output_count(0); ++i) {
      results.push_back(i < states ? as_type(arguments[2 + i], bodies.output(0, 1 + i).type)
                                   : stacks.join(i - states, expected_[i - states], {}));
    }
    return results;
  }

 private:
  ExpectedItems expected_;
};

class Scan final : public ControlOp {
 public:
  Scan(std::size_t captures, std::vector<ScanAxis> lists, std::vector<ScanAxis> stacks,
       ExpectedItems expected)
      : ControlOp(captures),
        lists_(std::move(lists)),
        stacks_(std::move(stacks)),
        expected_(std::move(expected)) {}

  std::string_view name() const override { return "Scan"; }

  std::vector<Fact> results(InputFacts inputs, std::span<const Graph> bodies) const override {
    const std::size_t states = state_count(inputs.size());
    const std::vector<Value*>& given = bodies[0].outputs();
    if (given.size() < states) {
      invalid("expected the body to give {} states, got {} outputs", states, given.size());
    }
    const Fact& list = *inputs[states];
    const Dim length =
        list.shape ? list.dims()[resolve_axis(lists_[0].axis, list.rank())] : Dim::unknown();
    std::vector<Fact> facts;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (i < states) {
        expect_exactly(*given[i], inputs[i]->type, "a state that the body gives");
        facts.push_back(either(*given[i], *inputs[i]));
        continue;
      }
      const Fact item = differs(length, 0) ? without_symbols(*given[i])
                                           : either(*given[i], expected_[i - states]);
      facts.push_back(stack_fact(item, way_of(i - states).axis, length));
    }
    return facts;
  }

  std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const override {
    return run_up_to(inputs, bodies, std::nullopt);
  }

  /// The stacks are as long as the lists, however few of the steps are taken.
  std::vector<Tensor> run_up_to(Inputs inputs, Bodies& bodies, std::optional<int64_t> limit) const {
    const std::size_t states = state_count(inputs.size());
    const Inputs lists = inputs.subspan(states, lists_.size());
    std::vector<std::size_t> axes;
    for (std::size_t i = 0; i < lists.size(); ++i) {
      axes.push_back(resolve_axis(lists_[i].axis, lists[i].shape().size()));
      if (lists[i].shape()[axes[i]] == lists[0].shape()[axes[0]]) continue;
      invalid("{} and {} differ in the axes to scan", describe(lists[0]), describe(lists[i]));
    }
    const int64_t length = lists[0].shape()[axes[0]];
    const int64_t steps = limit.value_or(length);
    if (steps < 0 || steps > length) invalid("expected a length up to {}, got {}", length, steps);

    std::vector<Layers> layers;
    for (std::size_t i = 0; i < lists.size(); ++i) layers.emplace_back(lists[i], axes[i]);
    std::vector<Tensor> arguments(inputs.begin(), inputs.end());
    Stacks stacks(bodies, states);
    for (int64_t step = 0; step < steps; ++step) {
      for (std::size_t i = 0; i < lists.size(); ++i) {
        const int64_t index = lists_[i].backwards ? steps - 1 - step : step;
        arguments[states + i] = layers[i][index];
      }
      std::vector<Tensor> outputs = bodies.run(0, arguments);
      std::ranges::move(std::span(outputs).first(states), arguments.begin());
      stacks.add(outputs);
    }
    arguments.resize(states);
    for (std::size_t i = 0; states + i < bodies.output_count(0); ++i) {
      arguments.push_back(stacks.join(i, expected_[i], way_of(i), length));
    }
    return arguments;
  }

 private:
  std::size_t state_count(std::size_t inputs) const { return inputs - captures - lists_.size(); }
  ScanAxis way_of(std::size_t stack) const {
    return stack < stacks_.size() ? stacks_[stack] : ScanAxis{};
  }

  std::vector<ScanAxis> lists_;
  std::vector<ScanAxis> stacks_;
  ExpectedItems expected_;
};

class BatchedScan final : public ControlOp {
 public:
  BatchedScan(std::size_t captures, std::vector<ScanAxis> lists, ExpectedItems expected)
      : ControlOp(captures), scan_(captures, std::move(lists), {}, std::move(expected)) {}

  std::string_view name() const override { return "Scan"; }

  std::vector<Fact> results(InputFacts inputs, std::span<const Graph> bodies) const override {
    expect_exactly(*inputs[0], DataType::Int64, "sequence_lens");
    std::vector<Fact> types;
    for (const Fact* input : inputs.subspan(1)) types.push_back({input->type});
    std::vector<const Fact*> pointers;
    for (const Fact& type : types) pointers.push_back(&type);
    std::vector<Fact> facts = scan_.results(pointers, bodies);
    for (Fact& fact : facts) fact = stack_fact(fact, 0, Dim::unknown());
    return facts;
  }

  std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const override {
    const std::span<const int64_t> lengths = inputs[0].data<int64_t>();
    const Inputs batched = inputs.subspan(1, inputs.size() - 1 - captures);
    for (const Tensor& input : batched) {
      if (input.shape().empty() || input.shape()[0] != batched[0].shape()[0] ||
          (!lengths.empty() && std::ssize(lengths) != input.shape()[0])) {
        invalid("expected inputs with one size of batch, got {}", describe(input));
      }
    }
    std::vector<Tensor> arguments(inputs.begin() + 1, inputs.end());
    Stacks stacks(bodies, 0);
    for (int64_t item = 0; item < batched[0].shape()[0]; ++item) {
      bodies.stop_if_asked();
      for (std::size_t i = 0; i < batched.size(); ++i) {
        arguments[i] = Layers(batched[i], 0)[item];
      }
      std::vector<Tensor> outputs = scan_.run_up_to(
          arguments, bodies, lengths.empty() ? std::nullopt : std::optional(lengths[item]));
      stacks.add(outputs);
    }
    std::vector<Tensor> results;
    for (std::size_t i = 0; i < bodies.output_count(0); ++i) {
      results.push_back(stacks.join(i, bodies.output(0, i), {}));
    }
    return results;
  }

 private:
  Scan scan_;
};

class SequenceMap final : public ControlOp {
 public:
  using ControlOp::ControlOp;

  std::string_view name() const override { return "SequenceMap"; }

  std::vector<Fact> results(InputFacts inputs, std::span<const Graph> bodies) const override {
    if (inputs.size() == captures || !is_sequence(inputs[0]->type)) {
      invalid("expected a sequence as the first input");
    }
    std::vector<Fact> facts;
    for (const Value* item : bodies[0].outputs()) {
      if (is_container(item->type)) invalid("a sequence cannot hold {}", describe(item->type));
      facts.push_back({sequence_of(item->type), Dims{Dim::unknown()}});
    }
    return facts;
  }

  std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const override {
    const std::size_t length = inputs[0].size();
    std::vector<Tensor> arguments(inputs.begin(), inputs.end());
    Stacks stacks(bodies, 0);
    for (std::size_t index = 0; index < length; ++index) {
      for (std::size_t i = 0; i < inputs.size() - captures; ++i) {
        if (!is_sequence(inputs[i].type())) continue;
        if (inputs[i].size() != length) {
          invalid("expected sequences of one length, got {} and {}", length, inputs[i].size());
        }
        arguments[i] = inputs[i].items()[index];
      }
      std::vector<Tensor> outputs = bodies.run(0, arguments);
      stacks.add(outputs);
    }
    std::vector<Tensor> results;
    for (std::size_t i = 0; i < bodies.output_count(0); ++i) {
      const std::span<const Tensor> items = stacks.items(i);
      results.push_back(Tensor::sequence(bodies.output(0, i).type, {items.begin(), items.end()}));
    }
    return results;
  }
};

}  // namespace

std::vector<Fact> If::results(InputFacts inputs, std::span<const Graph> bodies) const {
  expect_exactly(*inputs[0], DataType::Bool, "the condition");
  const std::vector<Value*>& taken = bodies[0].outputs();
  const std::vector<Value*>& otherwise = bodies[1].outputs();
  if (taken.size() != otherwise.size()) {
    invalid("the branches give {} and {} outputs", taken.size(), otherwise.size());
  }
  std::vector<Fact> facts;
  for (std::size_t i = 0; i < taken.size(); ++i) {
    expect_exactly(*otherwise[i], taken[i]->type, "an output of the else branch");
    facts.push_back(either(*taken[i], *otherwise[i]));
  }
  return facts;
}

std::vector<Tensor> If::run(Inputs inputs, Bodies& bodies) const {
  return bodies.run(only_element<bool>(inputs[0], "the condition") ? 0 : 1, inputs.subspan(1));
}

OpPtr make_loop(std::size_t captures, ExpectedItems expected) {
  return std::make_shared<Loop>(captures, std::move(expected));
}

OpPtr make_scan(std::size_t captures, std::vector<ScanAxis> lists, std::vector<ScanAxis> stacks,
                ExpectedItems expected) {
  return std::make_shared<Scan>(captures, std::move(lists), std::move(stacks), std::move(expected));
}

OpPtr make_batched_scan(std::size_t captures, std::vector<ScanAxis> lists, ExpectedItems expected) {
  return std::make_shared<BatchedScan>(captures, std::move(lists), std::move(expected));
}

OpPtr make_sequence_map(std::size_t captures) { return std::make_shared<SequenceMap>(captures); }

}  // namespace ferrule::ops
