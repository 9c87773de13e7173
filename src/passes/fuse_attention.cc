#include <algorithm>

#include "ops/elementwise/cast.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/products/attention.h"
#include "ops/products/matmul.h"
#include "ops/reductions/softmax.h"
#include "ops/table.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Transpose;

/// `softmax(scale * q keys + mask)`.
struct Probabilities {
  Value* q;
  Value* keys;
  double scale = 1;
  Value* mask = nullptr;
  bool zero_nans = false;
};

bool holds_matrices(const Value* value) {
  return value->type == DataType::Float32 && value->shape && value->rank() >= 2;
}

/// The size of an axis, counted from the end, as broadcasting sees it.
Dim size_from_end(const Value* value, std::size_t back) {
  return back <= value->rank() ? value->dims()[value->rank() - back] : 1;
}

/// Only a moderate positive scale may move: the product of three is still a normal float.
std::optional<WithScalar> as_movable_scale(const Value* value) {
  const std::optional<WithScalar> scaled = as_scaled(value);
  return scaled && scaled->number > 1e-6 && scaled->number < 1e6 ? scaled : std::nullopt;
}

std::optional<Probabilities> match_scores(Value* scores) {
  const auto scaled = as_movable_scale(exclusive(scores));
  const Node* product = made_by<ops::MatMul>(exclusive(scaled ? scaled->value : scores));
  if (product == nullptr || !std::ranges::all_of(product->inputs, holds_matrices)) return {};
  return Probabilities{product->inputs[0], product->inputs[1], scaled ? scaled->number : 1};
}

std::optional<Probabilities> match_masked_scores(Value* masked) {
  const Node* add = made_by(exclusive(masked), Function::Add);
  if (add == nullptr) return match_scores(masked);
  for (Value* operand : add->inputs) {
    std::optional<Probabilities> found = match_scores(operand);
    if (!found) continue;
    found->mask = other_operand(*add, operand);
    return found;
  }
  return std::nullopt;
}

/// The p of `Where(IsNaN(p), 0, p)`, if nothing else reads it.
Value* behind_nan_guard(const Value* guarded) {
  const Node* where = made_by(guarded, Function::Where);
  if (where == nullptr) return nullptr;
  Value* p = where->inputs[2];
  const bool matches = input(made_by(exclusive(where->inputs[0]), Function::IsNaN)) == p &&
                       scalar_beside(where->inputs[1], p) == 0 && p->uses.size() == 2 &&
                       !p->is_output();
  return matches ? p : nullptr;
}

std::optional<Probabilities> match_probabilities(Value* value) {
  if (exclusive(value) == nullptr || !holds_matrices(value)) return std::nullopt;
  const Value* unguarded = behind_nan_guard(value);
  const Node* softmax = made_by<ops::Softmax>(unguarded != nullptr ? unguarded : value);
  if (softmax == nullptr) return std::nullopt;
  const int64_t axis = softmax->as<ops::Softmax>()->axis;
  if (axis != -1 && axis != std::ssize(value->dims()) - 1) return std::nullopt;
  std::optional<Probabilities> found = match_masked_scores(softmax->inputs[0]);
  if (found) found->zero_nans = unguarded != nullptr;
  return found;
}

/// Whether a list of one is a product of sizes, and so never the -1 that a Reshape works out.
bool is_product_of_sizes(const Value* list) {
  const Node* product = made_by(input(made_by<ops::Unsqueeze>(list)), Function::Mul);
  const auto is_size = [](const Value* factor) {
    const std::optional<Dims> sizes = factor->elements();
    return scalar(factor) > 0 || (sizes && sizes->size() == 1 && sizes->front().is_size());
  };
  return product != nullptr && std::ranges::all_of(product->inputs, is_size);
}

/// The `batch * heads` that a Reshape takes as the number of a stack of matrices. No symbol stands
/// for such a product, so stacks are known to be equally high only by reading the same one.
const Value* stack_height(const Value* stack) {
  if (stack->rank() != 3) return nullptr;
  const Value* upright = transposed_matrices(stack);
  const Node* reshape = made_by<ops::Reshape>(upright != nullptr ? upright : stack);
  const Value* first = input(made_by<ops::Concat>(input(reshape, 1)));
  return is_product_of_sizes(first) ? first : nullptr;
}

/// Whether a Reshape to a stack asks for rows of this length.
bool asks_for_rows_of(const Node* reshape, const Dim& length) {
  const std::optional<Dims> target = reshape->inputs[1]->elements();
  return reshape->outputs[0]->dims().back() == length ||
         (target && length != 0 && target->back() == length);
}

/// Probabilities whose heads are parted from the batch and then joined to it again.
std::optional<Probabilities> match_rejoined(Value* value) {
  const Node* joining = made_by<ops::Reshape>(exclusive(value));
  const Node* parting = made_by<ops::Reshape>(exclusive(input(joining)));
  const std::optional<Probabilities> found = match_probabilities(input(parting));
  if (!found || found->mask != nullptr) return std::nullopt;
  const Value* height = stack_height(value);
  const bool keeps_shape = height != nullptr && height == stack_height(found->q) &&
                           height == stack_height(found->keys) &&
                           asks_for_rows_of(joining, found->keys->dims().back());
  return keeps_shape ? found : std::nullopt;
}

/// `operand` without its own scale, which may lie behind a Transpose and goes into `scale`.
Value* unscaled(Patch& patch, Value* operand, double& scale) {
  const Node* transpose = made_by<Transpose>(operand);
  const auto scaled = as_movable_scale(transpose != nullptr ? input(transpose) : operand);
  if (!scaled) return operand;
  scale *= scaled->number;
  return transpose != nullptr ? patch.add(transpose->op, {scaled->value}) : scaled->value;
}

/// Whether the mask changes neither the scores nor their shape.
bool is_void(const Value* mask, const Value* q) {
  if (!mask->is_constant() || mask->rank() > q->rank()) return false;
  for (std::size_t back = 2; back <= mask->rank(); ++back) {
    const Dim size = size_from_end(mask, back);
    if (size != 1 && size != size_from_end(q, back)) return false;
  }
  return std::ranges::all_of(mask->data.data<float>(), [](float x) { return x == 0; });
}

/// Add would repeat scores of size 1 along a longer axis of the mask, which Attention does
/// not. Unless that is ruled out, the operand that gives the scores this axis is repeated first.
Value* spread_over_mask(Patch& patch, Value* operand, Value* mask, int64_t back) {
  const Dim own = size_from_end(operand, back);
  const Dim other = size_from_end(mask, back);
  if (other == 1 || other == own || differs(own, 1)) return operand;
  const int64_t axis = std::ssize(mask->dims()) - back;
  const ops::Attributes range{{{"start", axis}, {"end", axis + 1}}, 15};
  Value* shape = patch.add(ops::find_operator("Shape")(range), {mask});
  if (back == 2) shape = patch.add(ops::Concat(0), {shape, patch.integers({1})});
  return patch.add(ops::Expand(), {operand, shape});
}

Value* attend(Patch& patch, Probabilities p, Value* values) {
  Value* q = unscaled(patch, p.q, p.scale);
  Value* keys = unscaled(patch, p.keys, p.scale);
  if (p.mask != nullptr) {
    if (p.mask->rank() < 2) {
      const Shape axes = p.mask->rank() == 0 ? Shape{0, 1} : Shape{0};
      p.mask = patch.add(ops::Unsqueeze(), {p.mask, patch.integers(axes)});
    }
    // With as many keys as values, repeating the keys alone would fail all the same.
    if (size_from_end(keys, 1) != size_from_end(values, 2)) {
      keys = spread_over_mask(patch, keys, p.mask, 1);
    }
    q = spread_over_mask(patch, q, p.mask, 2);
    if (is_void(p.mask, q) && size_from_end(keys, 1).is_constant()) p.mask = nullptr;
  }
  using Zeroes = ops::Attention::Zeroes;
  const ops::Attention op({static_cast<float>(p.scale), p.zero_nans ? Zeroes::All : Zeroes::None});
  return patch.add(op, {q, keys, values, p.mask});
}

Value* swap_last_two(Patch& patch, Value* value) {
  return patch.add(Transpose(last_two_swapped(value->rank())), {value});
}

}  // namespace

bool fuse_attention(Graph& graph, Node& node) {
  if (!node.as<ops::MatMul>() || !std::ranges::all_of(node.inputs, holds_matrices)) return false;
  Value* left = node.inputs[0];
  Value* right = node.inputs[1];
  Patch patch(graph, node);
  if (const auto p = match_probabilities(left)) return patch.apply(attend(patch, *p, right));
  if (const auto p = match_rejoined(left)) return patch.apply(attend(patch, *p, right));
  // values × pᵀ is (p × valuesᵀ)ᵀ.
  const auto p = match_probabilities(transposed_matrices(exclusive(right)));
  return p && patch.apply(swap_last_two(patch, attend(patch, *p, swap_last_two(patch, left))));
}

}  // namespace ferrule::passes
