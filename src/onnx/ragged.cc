#include "onnx/ragged.h"

#include "onnx/lowering.h"
#include "ops/products/ragged.h"

namespace ferrule::onnx {

Ragged::Ragged(Composer& c, Value* starts, Value* tokens)
    : c_(c), layout_(c.add(ops::make_ragged_layout(), {starts, tokens}, 3)) {}

Value* Ragged::padded(Value* x) const {
  return c_("Gather", {c_("Pad", {x, c_.integers({0, 1}), nullptr, c_.integers({0})}), layout_[0]});
}

Value* Ragged::packed(Value* x) const {
  Value* places = c_("Mul", {c_.size(x, 0), c_.size(x, 1)});
  return c_("Gather", {c_.reshape(x, {places, c_.sizes(x, 2, INT64_MAX)}), layout_[1]});
}

Value* Ragged::latest(Value* seen, Value* past, int64_t rank) const {
  Value* lengths = c_.reshape(layout_[2], {c_.size(seen, 0), c_.integers(Shape(rank - 1, 1))});
  Value* places = c_("Add", {lengths, count_to(c_, c_.size(past, -1))});
  return c_("GatherElements", {seen, c_("Expand", {places, c_("Shape", {past})})}, {{"axis", -1}});
}

}  // namespace ferrule::onnx
