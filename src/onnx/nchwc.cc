#include "onnx/nchwc.h"

#include <algorithm>

#include "onnx/lowering.h"
#include "ops/elements.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/rules.h"

// Each node becomes an ordinary operator between two changes of layout. A node that reads another's
// result takes it from before the change, so in a whole model the changes are unused and pruned.
namespace ferrule::onnx {
namespace {

int64_t block_size(const Composer& c) {
  if (const auto marked = c.attributes().find<int64_t>(kBlockSize)) {
    if (marked != 8 && marked != 16)
      invalid("attribute \"{}\": expected 8 or 16, got {}", kBlockSize, *marked);
    return *marked;
  }
  if (const auto native = native_block_size()) return *native;
  unsupported(
      "the model does not show which processor ONNX Runtime optimised it for: load the original");
}

[[noreturn]] void refuse_blocks(std::string_view what, const Dims& shape, int64_t block) {
  invalid(
      "{}: {} does not suit blocks of {} channels. If ONNX Runtime optimised the model on another "
      "kind of processor, load the original",
      what, to_string(shape), block);
}

void expect_whole_blocks(const Fact* x, int64_t block) {
  ops::expect_rank(x, 4, "input");
  if (x != nullptr && x->dims()[1].is_constant() && x->dims()[1].value() % block != 0)
    refuse_blocks("input", x->dims(), block);
}

/// Changes the layout to blocks, or back.
class Reblock final : public Op {
 public:
  Reblock(int64_t block, bool to_blocks) : block(block), to_blocks(to_blocks) {}

  std::string_view name() const override { return to_blocks ? "ToBlocks" : "FromBlocks"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return ops::common_type(inputs, ops::Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_whole_blocks(inputs[0], block);
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const int64_t pixels = inputs[0].shape()[2] * inputs[0].shape()[3];
    const int64_t rows = to_blocks ? pixels : block;
    const int64_t columns = to_blocks ? block : pixels;
    const int64_t slab = rows * columns;
    const Strided transposed{{std::ssize(inputs[0]) / slab, rows, columns}, {slab, 1, rows}};
    ops::convert(ops::arrange(inputs[0], transposed), outputs[0]);
  }

  const int64_t block;
  const bool to_blocks;
};

/// Whether the shapes are [N, C, H, W] and [N, C / B, H, W, B]. ONNX Runtime reshapes between the
/// two around an operator that broadcasts.
bool spells_out_blocks(const Value* whole, const Value* split, int64_t block) {
  if (!whole->shape || !split->shape || whole->rank() != 4 || split->rank() != 5) return false;
  return split->dims()[4] == block && std::ranges::all_of(Shape{0, 2, 3}, [&](int64_t axis) {
           return whole->dims()[axis] == split->dims()[axis];
         });
}

/// Whether the node's result is blocked if its inputs are, other than single numbers.
bool ignores_layout(const Node& node) {
  if (const auto* concat = node.as<ops::Concat>()) return concat->axis == 1;
  if (node.as<ops::Elementwise>() == nullptr) return false;
  // A size of 1 would be broadcast, which is right only where the blocks have an axis.
  const Value* result = node.outputs[0];
  return std::ranges::all_of(node.inputs, [&](const Value* x) {
    if (ranked(x) == nullptr || !result->shape || x->is_constant()) return true;
    if (x->rank() != result->rank()) return false;
    return x->rank() == 5 || std::ranges::equal(x->dims(), result->dims(), [](auto& a, auto& b) {
             return (a == 1) == (b == 1);
           });
  });
}

/// The ordinary tensor that a blocked one stands for, if it comes from ordinary ones by nodes that
/// ignore the layout. Those are repeated, once. Null if it does not, or after `steps` values.
Value* traced(Composer& c, Value* x, int64_t block, int& steps) {
  const Node* node = x->producer;
  if (node == nullptr || steps-- <= 0) return nullptr;
  if (const auto* change = node->as<Reblock>())
    return change->to_blocks && change->block == block ? node->inputs[0] : nullptr;
  if (node->as<ops::Reshape>() != nullptr) {
    Value* source = node->inputs[0];
    const bool keeps = spells_out_blocks(source, x, block) || spells_out_blocks(x, source, block);
    return keeps ? traced(c, source, block, steps) : nullptr;
  }
  if (!ignores_layout(*node)) return nullptr;
  Values inputs = node->inputs;
  const Value* changed = nullptr;
  for (Value*& input : inputs) {
    if (input == nullptr) continue;
    if (input->is_constant() && input->data.size() == 1 && input->rank() <= 4) continue;
    changed = input = traced(c, input, block, steps);
    if (input == nullptr) return nullptr;
  }
  if (changed == nullptr) return nullptr;
  for (const Use& use : changed->uses) {
    if (use.node->op == node->op && use.node->inputs == inputs) return use.node->outputs[0];
  }
  return c.add(node->op, inputs, 1)[0];
}

Value* from_blocks(Composer& c, Value* x) {
  const int64_t block = block_size(c);
  expect_whole_blocks(ranked(x), block);
  int steps = 500;
  Value* ordinary = traced(c, x, block, steps);
  return ordinary != nullptr ? ordinary : c.add(std::make_shared<Reblock>(block, false), {x}, 1)[0];
}

Values to_blocks(Composer& c, Value* y) {
  return c.add(std::make_shared<Reblock>(block_size(c), true), {y}, 1);
}

Values blocked_pool(Composer& c, std::string_view type) {
  return to_blocks(c, c.add(type, {from_blocks(c, c.input(0))}, c.attributes())[0]);
}

}  // namespace

std::optional<int64_t> native_block_size() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f") ? 16 : 8;
#else
  return std::nullopt;
#endif
}

// (x, filters, bias?, sum?). Filters [O, I, H, W] lie as [O / B, I / B, H, W, B of I, B of O], or
// with fewer than B inputs as [O / B, I, H, W, B]. An x of fewer than B channels is not blocked.
Values lower_nchwc_conv(Composer& c) {
  const int64_t block = block_size(c);
  Value* stored = c.input(1);
  ops::expect_rank(ranked(stored), 4, "weights");
  const std::optional<Shape> known = stored->shape ? to_shape(stored->dims()) : std::nullopt;
  if (!known) throw LeftOpen();
  const Shape& w = *known;
  const int64_t groups = ops::bounded(c.attributes(), "group", 1, 1);
  const int64_t inner = w[1] < block ? 1 : block;
  const bool is_depthwise = groups > 1 && groups == w[0] && w[1] == 1;
  const bool has_whole_groups = groups == 1 || (inner == block && w[0] % (groups * block) == 0);
  if (w[0] % block != 0 || w[1] % inner != 0 || !(is_depthwise || has_whole_groups))
    refuse_blocks("weights", stored->dims(), block);

  Value* split =
      c.reshape(stored, {c.integers({w[0] / block, w[1] / inner, w[2], w[3], inner, block})});
  Value* filters = c.reshape(c.transpose(split, {0, 5, 1, 4, 2, 3}), {c.integers(w)});
  Value* x = groups == 1 && w[1] < block ? c.input(0) : from_blocks(c, c.input(0));
  Value* y = c.add("Conv", {x, filters, c.optional(2)}, c.attributes())[0];
  if (Value* sum = c.optional(3)) {
    if (y->shape) ops::expect_shape(ranked(sum), y->dims(), "Sum");
    y = c.plus(y, from_blocks(c, sum));
  }
  return to_blocks(c, with_fused_activation(c, y));
}

Values lower_nchwc_average_pool(Composer& c) { return blocked_pool(c, "AveragePool"); }
Values lower_nchwc_global_average_pool(Composer& c) { return blocked_pool(c, "GlobalAveragePool"); }
Values lower_nchwc_global_max_pool(Composer& c) { return blocked_pool(c, "GlobalMaxPool"); }
Values lower_nchwc_max_pool(Composer& c) { return blocked_pool(c, "MaxPool"); }

// Zeros fill the last block.
Values lower_nchwc_reorder_input(Composer& c) {
  Value* x = c.input(0);
  ops::expect_rank(ranked(x), 4, "input");
  if (ops::flag(c.attributes(), "channels_last")) x = c.transpose(x, {0, 3, 1, 2});
  const int64_t block = block_size(c);
  const Dim channels = dim_of(x, 1);
  Value* missing = channels.is_constant()
                       ? c.integers({(block - (channels.value() % block)) % block})
                       : c("Mod", {c("Neg", {c.size(x, 1)}), c.integers({block})});
  if (missing->integers() != Shape{0})
    x = c("Pad", {x, c.join({c.integers({0}), missing}), nullptr, c.integers({1})});
  return to_blocks(c, x);
}

Values lower_nchwc_reorder_output(Composer& c) {
  const int64_t channels = ops::bounded(c.attributes(), "channels", 1);
  Value* y = from_blocks(c, c.input(0));
  const Dim stored = dim_of(y, 1);
  if (stored.is_constant() &&
      (stored.value() < channels || stored.value() >= channels + block_size(c)))
    refuse_blocks(format("input of {} channels", channels), y->dims(), block_size(c));
  if (stored != channels) y = c.slice(y, 1, c.integers({0}), c.integers({channels}));
  if (!stored.is_constant())  // A Slice does not check that the channels are there.
    y = c.reshape(y, {c.size(y, 0), c.integers({channels}), c.sizes(y, 2, 4)});
  if (ops::flag(c.attributes(), "channels_last")) return {c.transpose(y, {0, 2, 3, 1})};
  return {c("Identity", {y})};  // Each output needs a value of its own, for its name.
}

Values lower_nchwc_upsample(Composer& c) {
  const Shape scales = ops::bounded_list(c.attributes(), "scales", 1);
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1)
    invalid("attribute \"scales\": expected 1, 1 and two factors, got {}", to_string(scales));
  ops::Attributes resize = c.attributes();
  resize.values.insert(
      {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  Value* factors = c.constant(Tensor::from({4}, std::vector<float>(scales.begin(), scales.end())));
  return to_blocks(c, c.add("Resize", {from_blocks(c, c.input(0)), nullptr, factors}, resize)[0]);
}

}  // namespace ferrule::onnx
