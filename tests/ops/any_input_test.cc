#include <cstring>

#include "ops/examples.h"
#include "ops/operators.h"

namespace ferrule::testing {
namespace {

constexpr int kTrials = 3000;

/// Small nodes at random, of which most are invalid.
class Nodes {
 public:
  explicit Nodes(unsigned seed) : random_(seed) {}

  ops::Attributes attributes() {
    ops::Attributes result{.opset = random_.pick({11, 21})};
    const auto maybe = [&](const char* name, ops::Attribute value) {
      if (random_.integer(0, 3) == 0) result.values[name] = std::move(value);
    };
    for (const char* name :
         {"align_corners", "antialias", "axis", "batch_dims", "ceil_mode", "end", "exclude_outside",
          "fmod", "group", "keepdims", "noop_with_empty_axes", "start", "storage_order",
          "training_mode", "transA", "transB", "upper"}) {
      maybe(name, number());
    }
    for (const char* name :
         {"axes", "dilations", "output_padding", "output_shape", "pads", "perm", "strides"})
      maybe(name, numbers(random_.integer(0, 2)));
    maybe("auto_pad", random_.pick({"SAME_UPPER", "SAME_LOWER", "VALID"}));
    maybe("coordinate_transformation_mode", random_.pick({"align_corners", "tf_crop_and_resize"}));
    maybe("keep_aspect_ratio_policy", random_.pick({"not_larger", "not_smaller"}));
    maybe("mode", random_.pick({"cubic", "linear", "reflect", "wrap"}));
    maybe("padding_mode", random_.pick({"border", "reflection"}));
    maybe("reduction", random_.pick({"mean", "mul"}));
    if (random_.flip()) result.values["kernel_shape"] = numbers(1);
    result.values.insert({{"blocksize", random_.integer(0, 2)},
                          {"num_groups", number()},
                          {"to", random_.integer(0, 17)},
                          {"direction", random_.pick({"LEFT", "RIGHT"})}});
    return result;
  }

  std::vector<Tensor> inputs(const Arity& arity) {
    const auto any_type = [&] {
      return random_.pick({DataType::Float32, DataType::Float32, DataType::Float16, DataType::Int64,
                           DataType::UInt8, DataType::Bool});
    };
    const DataType usual_type = any_type();
    const int64_t usual_rank = random_.integer(0, 4);
    const int64_t usual_size = random_.integer(1, 2);
    const bool variadic = arity.max_inputs == Arity::kVariadic;
    std::vector<Tensor> result(variadic ? random_.integer(1, 3) : arity.max_inputs);
    for (std::size_t i = 0; i < result.size(); ++i) {
      if (!variadic && i >= arity.required_inputs && random_.flip()) continue;
      Shape shape(i == 0 ? usual_rank : random_.pick<int64_t>({0, 1, 1, usual_rank}));
      for (int64_t& size : shape)
        size = random_.integer(0, 3) == 0 ? random_.integer(0, 4) : usual_size;
      const DataType type =
          i == 0 ? usual_type
                 : random_.pick({usual_type, usual_type, usual_type, DataType::Int64, any_type()});
      result[i] = cast(Tensor::from(shape, numbers(element_count(shape))), type);
    }
    return result;
  }

  /// Valid inputs, of which some lose their values, a size, or their place.
  std::vector<Tensor> near(std::vector<Tensor> valid, const Arity& arity) {
    if (arity.max_inputs != Arity::kVariadic) valid.resize(arity.max_inputs);
    for (std::size_t i = 0; i < valid.size(); ++i) {
      if (!valid[i] || random_.integer(0, std::ssize(valid)) > 1) continue;
      if (is_container(valid[i].type()) || valid[i].type() == DataType::String) continue;
      Shape shape = valid[i].shape();
      if (!shape.empty() && random_.flip())
        shape[random_.integer(0, std::ssize(shape) - 1)] = random_.integer(0, 4);
      if (random_.integer(0, 7) == 0) shape.resize(random_.integer(0, 4), 1);
      valid[i] = cast(Tensor::from(shape, numbers(element_count(shape))), valid[i].type());
      if (arity.max_inputs == Arity::kVariadic) continue;
      if (i >= arity.required_inputs && random_.flip()) valid[i] = {};
    }
    return valid;
  }

  std::size_t outputs(const Arity& arity) {
    return std::min<std::size_t>(random_.integer(1, 4), arity.max_outputs);
  }

 private:
  int64_t number() {
    if (random_.integer(0, 15) == 0)
      return random_.pick<int64_t>({INT64_MIN, INT32_MAX, INT64_MAX});
    return random_.pick({-2, -1, 0, 0, 1, 1, 1, 2, 3});
  }

  Shape numbers(int64_t count) {
    Shape result(count);
    for (int64_t& value : result) value = number();
    return result;
  }

  Random random_;
};

/// Runs the kernel on outputs whose bytes all start as `filler`. None if they would be large.
std::vector<Tensor> compute(const Op& op, Inputs inputs, std::span<const Fact> facts, int filler) {
  std::vector<Tensor> outputs;
  for (const Fact& fact : facts) {
    if (element_count(bound_shape(fact)) > 10000) return {};
    Tensor& output = outputs.emplace_back(fact.type, bound_shape(fact));
    std::memset(output.bytes().data(), filler, output.bytes().size());
  }
  if (std::ranges::any_of(outputs, &Tensor::size)) op.compute(inputs, outputs, {});
  return outputs;
}

/// What the shape rule says when the elements are hidden, and every size but 1 is a symbol, has to
/// agree with what it says of the real inputs.
void check_open_rule(const Op& op, Inputs inputs, std::span<const Fact> bound) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> pointers(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    pointers[i] = &(facts[i] = {inputs[i].type(), Dims{}});
    for (const int64_t size : inputs[i].shape())
      facts[i].shape->push_back(size == 1 ? 1 : Dim::symbol(size + 1));
  }
  const std::vector<Fact> open = infer_outputs(op, pointers, bound.size());
  for (std::size_t i = 0; i < bound.size(); ++i) {
    if (!open[i].shape || !bound[i].shape) continue;
    const auto agrees = [](const Dim& claim, const Dim& size) {
      if (!size.is_constant()) return true;
      for (int64_t value = 0; value <= 4; ++value) {
        if (claim == Dim::symbol(value + 1)) return size == value;
      }
      return !differs(claim, size);
    };
    EXPECT_TRUE(std::ranges::equal(open[i].dims(), bound[i].dims(), agrees))
        << to_string(open[i].dims()) << " for " << to_string(bound[i].dims());
  }
}

/// Outputs that an operator makes itself have to agree with as much as its rules said.
void check_made(Inputs outputs, std::span<const Fact> facts) {
  ASSERT_EQ(outputs.size(), facts.size());
  for (std::size_t i = 0; i < facts.size(); ++i) {
    EXPECT_EQ(outputs[i].type(), facts[i].type);
    if (!facts[i].shape) continue;
    EXPECT_TRUE(std::ranges::equal(facts[i].dims(), outputs[i].shape(),
                                   [](const Dim& a, const Dim& b) { return !differs(a, b); }))
        << describe(outputs[i]) << " for " << to_string(facts[i].dims());
  }
}

// Under the sanitizers, this also shows that a shape rule lets nothing through to harm its kernel.
TEST(AnyInput, IsRefusedOrFillsTheOutputs) {
  for (const std::string_view type : ops::operator_types()) {
    SCOPED_TRACE(type);
    Nodes nodes(1);
    const std::optional<Example> example = example_of(type);
    int accepted = 0;
    for (int trial = 0; trial < kTrials && accepted < kTrials / 20; ++trial) {
      OpPtr op;
      std::vector<Tensor> inputs;
      std::vector<Fact> facts;
      std::vector<Tensor> outputs;
      bool is_evaluated = false;
      try {
        ops::Attributes attributes = nodes.attributes();
        if (example) {
          for (const auto& [name, value] : example->attributes) attributes.values[name] = value;
        }
        op = ops::find_operator(type)(attributes);
        inputs = example ? nodes.near(example->inputs, op->arity()) : nodes.inputs(op->arity());
        facts = infer_outputs(*op, TensorFacts(inputs), nodes.outputs(op->arity()));
        is_evaluated =
            dynamic_cast<const EagerOp*>(op.get()) != nullptr || facts[0].type == DataType::String;
        outputs =
            is_evaluated ? evaluate(*op, inputs, facts.size()) : compute(*op, inputs, facts, 0);
      } catch (const Error& error) {
        ASSERT_NE(error.code(), ErrorCode::Failed) << error.what();
        continue;
      }
      ++accepted;
      if (is_evaluated) {
        check_made(outputs, facts);
      } else {
        ASSERT_TRUE(std::ranges::equal(outputs, compute(*op, inputs, facts, 1), same_bits));
      }
      check_open_rule(*op, inputs, facts);
    }
    EXPECT_GT(accepted, 0);
  }
}

}  // namespace
}  // namespace ferrule::testing
