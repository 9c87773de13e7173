#include "onnx/old_operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "base/arithmetic.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// These had the attributes `broadcast` and `axis`.
constexpr auto kBroadcasting = std::to_array(
    {"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"});

/// The element types of opset 1, in the order of their numbers, which start at 1.
constexpr auto kOldTypeNames =
    std::to_array<std::string_view>({"FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                                     "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});

/// Such as [2, 3, 4] for the range from 2 to 5.
Shape axes_between(int64_t begin, int64_t end) {
  Shape axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

/// `b` with axes of size 1 behind it, so that its first axis meets that axis of `a`.
Value* aligned_at(Composer& c, Value* b, Value* a, int64_t axis) {
  if (b->shape && b->rank() == 0) return b;
  if (!a->shape || !b->shape) {
    const auto rank_of = [&](Value* x) { return c("Shape", {c("Shape", {x})}); };
    Value* from_axis = axis < 0 ? c.integers({checked_subtract(0, axis)})
                                : c("Sub", {rank_of(a), c.integers({axis})});
    Value* count = c("Max", {c("Sub", {from_axis, rank_of(b)}), c.integers({0})});
    return c.reshape(b, {c("Shape", {b}), c("Expand", {c.integers({1}), count})});
  }
  const int64_t own = std::ssize(b->dims());
  const std::size_t rank = a->rank();
  const Shape added = axes_between(own, static_cast<int64_t>(rank - resolve_axis(axis, rank)));
  return added.empty() ? b : c.unsqueeze(b, added);
}

int64_t number_of_type(const std::string& name) {
  const auto* const found = std::ranges::find(kOldTypeNames, name);
  if (found == kOldTypeNames.end()) invalid("attribute \"to\": \"{}\" is no element type", name);
  return 1 + (found - kOldTypeNames.begin());
}

int64_t whole_exponent(float p) {
  if (!(p >= 1 && p < 0x1p31F) || p != std::floor(p)) {
    unsupported("attribute \"p\": expected a whole number of 1 or more, got {}", p);
  }
  return static_cast<int64_t>(p);
}

/// The repeats of each axis, from a count and an axis that are tensors of any type.
Value* repeats_along(Composer& c, Value* x, Value* count, Value* axis) {
  const auto as_list = [&](Value* one) {
    return c.reshape(c.cast(one, DataType::Int64), {c.integers({1})});
  };
  Value* ones = c("Expand", {c.integers({1}), c("Shape", {c("Shape", {x})})});
  return c("ScatterElements", {ones, as_list(axis), as_list(count)});
}

/// The attribute, if the node has it as a `T`. Writers of the time also used the later types.
template <class T>
const T* old_attribute(const Draft& node, std::string_view name) {
  const auto found = node.attributes.values.find(name);
  return found != node.attributes.values.end() ? std::get_if<T>(&found->second) : nullptr;
}

Value* times(Composer& c, Value* x, float factor) {
  ops::expect_type(x->type, ops::Types::Float, "input");
  return c("Mul", {x, c.number(factor, x->type)});
}

/// Before opset 9, it could leave the variance alone, and had a flag in place of the axes.
Values lower_old_mean_variance_normalization(Composer& c) {
  Value* x = c.input(0);
  Shape axes = axes_between(0, static_cast<int64_t>(known_rank(x)));
  if (!ops::flag(c.attributes(), "across_channels")) std::erase(axes, 1);
  if (ops::flag(c.attributes(), "normalize_variance", true)) {
    return c.add("MeanVarianceNormalization", {x}, {{{"axes", axes}}});
  }
  return {c("Sub", {x, c("ReduceMean", {x, c.integers(axes)})})};
}

/// A parameter of BatchNormalization has one value for each channel, or with `spatial=0` one for
/// each element of an item. Some exporters write that attribute beside the former.
bool has_parameters_per_element(const Draft& node) {
  const Fact* scale = node.inputs.size() > 1 ? ranked(node.inputs[1]) : nullptr;
  return !ops::flag(node.attributes, "spatial", true) && (scale == nullptr || scale->rank() != 1);
}

/// (x, scale, bias, mean, variance), where the last four have the shape of one item of x.
Values lower_batch_normalization_per_element(Composer& c) {
  Value* x = c.input(0);
  Values flat{c("Flatten", {x})};
  for (std::size_t i = 1; i < 5; ++i) flat.push_back(c.reshape(c.input(i), {c.size(flat[0], 1)}));
  return {c.reshape(c.add("BatchNormalization", flat, c.attributes())[0], {c("Shape", {x})})};
}

/// Before opset 14, to have more than one output meant training. They are (y, running mean, running
/// variance, the batch's mean, its inverse deviation).
Values lower_old_training_batch_normalization(Composer& c) {
  Values inputs;
  for (std::size_t i = 0; i < 5; ++i) inputs.push_back(c.input(i));
  if (ops::flag(c.attributes(), "is_test")) {
    return {c.add("BatchNormalization", inputs, c.attributes())[0], inputs[3], inputs[4], inputs[3],
            inputs[4]};
  }
  ops::Attributes training = c.attributes();
  training.values["training_mode"] = int64_t{1};
  Values outputs = c.add("BatchNormalization", inputs, training, 3);
  // Without momentum, the running moments are those of the batch.
  training.values["momentum"] = 0.0F;
  const Values batch = c.add("BatchNormalization", inputs, training, 3);
  Value* epsilon = c.number(c.attributes().get("epsilon", 1e-5F), batch[2]->type);
  outputs.insert(outputs.end(),
                 {batch[1], c("Reciprocal", {c("Sqrt", {c.plus(batch[2], epsilon)})})});
  return outputs;
}

}  // namespace

void make_like_opset_7(Draft& node, Graph& graph) {
  Composer c(node, graph);
  const std::string& type = node.type;
  const int64_t opset = node.attributes.opset;
  auto& attributes = node.attributes.values;
  if (std::ranges::count(kBroadcasting, type) != 0 && ops::flag(node.attributes, "broadcast")) {
    if (const auto axis = node.attributes.find<int64_t>("axis")) {
      Value* aligned = aligned_at(c, c.input(1), c.input(0), *axis);
      node.inputs[1] = aligned;
    }
  } else if (type == "PRelu") {
    // A list of slopes has one for each channel.
    const Fact* slope = ranked(c.input(1));
    if (slope != nullptr && slope->rank() == 1 && slope->dims()[0] != 1 &&
        (!c.input(0)->shape || c.input(0)->rank() > 2)) {
      node.inputs[1] = aligned_at(c, c.input(1), c.input(0), 1);
    }
  } else if (type == "Cast") {
    if (const auto* name = old_attribute<std::string>(node, "to"))
      attributes["to"] = number_of_type(*name);
  } else if (type == "Concat" && opset < 4) {
    attributes.try_emplace("axis", int64_t{1});
  } else if (type == "GlobalLpPool" || type == "LpPool") {
    if (const auto* p = old_attribute<float>(node, "p")) attributes["p"] = whole_exponent(*p);
  } else if (type == "Pad") {
    if (const auto pads = node.attributes.find<Shape>("paddings")) attributes["pads"] = *pads;
  } else if (type == "Selu" && opset < 6) {
    attributes.try_emplace("alpha", 1.6732F);
    attributes.try_emplace("gamma", 1.0507F);
  } else if (type == "Split" && c.optional(1) != nullptr) {
    node.inputs[1] = c.cast(c.input(1), DataType::Int64);
  } else if (type == "Tile" && c.input_count() == 3) {
    node.inputs = {c.input(0), repeats_along(c, c.input(0), c.input(1), c.input(2))};
  } else if (type == "Upsample" && !attributes.contains("scales")) {
    attributes["scales"] = std::vector<float>{1, 1, node.attributes.require<float>("height_scale"),
                                              node.attributes.require<float>("width_scale")};
  }
}

const Lowering* find_old_form(const Draft& node) {
  static constexpr Lowering kMeanVariance{"MeanVarianceNormalization", 1,
                                          lower_old_mean_variance_normalization};
  static constexpr Lowering kPerElement{"BatchNormalization", 5,
                                        lower_batch_normalization_per_element};
  static constexpr Lowering kTraining{"BatchNormalization", 5,
                                      lower_old_training_batch_normalization};
  const int64_t opset = node.attributes.opset;
  if (node.type == kMeanVariance.type && opset < 9) return &kMeanVariance;
  if (node.type != kTraining.type || opset >= 14) return nullptr;
  if (has_parameters_per_element(node)) return &kPerElement;
  return node.outputs > 1 ? &kTraining : nullptr;
}

Values lower_affine(Composer& c) {
  Value* scaled = times(c, c.input(0), c.attributes().get("alpha", 1.0F));
  return {c.plus(scaled, c.number(c.attributes().get("beta", 0.0F), scaled->type))};
}

/// `border` is (left, top, right, bottom). With `scale`, that is the height and width to keep.
Values lower_crop(Composer& c) {
  Value* x = c.input(0);
  ops::expect_rank(ranked(x), 4, "input");
  const Shape border = ops::bounded_list(c.attributes(), "border", 0);
  const Shape kept = ops::bounded_list(c.attributes(), "scale", 0);
  if (border.size() != 4) invalid("attribute \"border\": expected 4 sizes, got {}", border.size());
  if (!kept.empty() && kept.size() != 2)
    invalid("attribute \"scale\": expected 2 sizes, got {}", kept.size());
  // Unlike a Slice, a Split refuses a border that is wider than the picture.
  for (const int64_t axis : {2, 3}) {
    const int64_t before = border[3 - axis];
    const int64_t other = kept.empty() ? border[5 - axis] : kept[axis - 2];
    Value* rest = c("Sub", {c.size(x, axis), c.integers({before + other})});
    Value* sizes = kept.empty() ? c.join({c.integers({before}), rest, c.integers({other})})
                                : c.join({c.integers({before, other}), rest});
    x = c.add("Split", {x, sizes}, {{{"axis", axis}}}, 3)[1];
  }
  return {x};
}

Values lower_dynamic_slice(Composer& c) {
  return {c("Slice", {c.input(0), c.input(1), c.input(2), c.optional(3)})};
}

Values lower_image_scaler(Composer& c) {
  ops::expect_rank(ranked(c.input(0)), 4, "input");
  Value* scaled = times(c, c.input(0), c.attributes().get("scale", 1.0F));
  const auto bias = c.attributes().get("bias", std::vector<float>{});
  if (bias.empty()) return {scaled};
  Value* per_channel = c.constant(Tensor::from({std::ssize(bias), 1, 1}, bias));
  return {c.plus(scaled, c.cast(per_channel, scaled->type))};
}

Values lower_parametric_softplus(Composer& c) {
  Value* inner = times(c, c.input(0), c.attributes().require<float>("beta"));
  return {times(c, c("Softplus", {inner}), c.attributes().require<float>("alpha"))};
}

Values lower_scale(Composer& c) {
  return {times(c, c.input(0), c.attributes().get("scale", 1.0F))};
}

Values lower_scaled_tanh(Composer& c) {
  Value* inner = times(c, c.input(0), c.attributes().require<float>("beta"));
  return {times(c, c("Tanh", {inner}), c.attributes().require<float>("alpha"))};
}

}  // namespace ferrule::onnx
