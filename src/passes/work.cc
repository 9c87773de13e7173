#include "passes/work.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <string_view>

#include "ops/elementwise/cast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/products/matmul.h"
#include "ops/quantized/quantized.h"
#include "ops/quantized/unpacking.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/softmax.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"
#include "ops/windows/resize.h"

namespace ferrule::passes {
namespace {

/// A matrix product does this many multiplications in a step.
constexpr double kProductsPerStep = 8;

/// The steps for each element of an operator that sorts, transforms or interpolates.
constexpr double kStepsPerSorted = 32;

/// Empty axes count as 1, since a kernel may still loop over the others.
double volume(std::span<const int64_t> shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count;
}

/// Whether it looks at each element a few times.
bool is_linear(const Node& node) {
  constexpr auto kNames = std::to_array<std::string_view>({"AffineGrid",
                                                           "ArgMax",
                                                           "ArgMin",
                                                           "AttentionBias",
                                                           "BatchNormalization",
                                                           "BitCast",
                                                           "BlackmanWindow",
                                                           "Cast",
                                                           "CastLike",
                                                           "CenterCropPad",
                                                           "Compress",
                                                           "ConstantOfShape",
                                                           "CumProd",
                                                           "CumSum",
                                                           "DepthToSpace",
                                                           "Dropout",
                                                           "DynamicQuantizeLinear",
                                                           "EyeLike",
                                                           "GatherElements",
                                                           "GatherND",
                                                           "GroupNormalization",
                                                           "HammingWindow",
                                                           "HannWindow",
                                                           "InstanceNormalization",
                                                           "LayerNormalization",
                                                           "MelWeightMatrix",
                                                           "NonZero",
                                                           "OneHot",
                                                           "Pack",
                                                           "Pad",
                                                           "RMSNormalization",
                                                           "Range",
                                                           "ReverseSequence",
                                                           "ScatterElements",
                                                           "ScatterND",
                                                           "SpaceToDepth",
                                                           "Trilu",
                                                           "Unpack"});
  return node.op->moves(0) || node.as<ops::Elementwise>() || node.as<ops::Reduce>() ||
         node.as<ops::LaneOp>() || node.as<ops::GlobalPool>() || node.as<ops::Scaling>() ||
         node.as<ops::Unpacking>() || std::ranges::count(kNames, node.op->name()) > 0;
}

/// A Resize takes the axes in turn, so each may be at its longer size meanwhile.
double largest_stage(const Shape& input, const Dims& output) {
  Shape longest = input;
  for (std::size_t axis = 0; axis < longest.size(); ++axis) {
    if (output[axis].is_constant()) longest[axis] = std::max(longest[axis], output[axis].value());
  }
  return volume(longest);
}

}  // namespace

double work_of(const Node& node, double made) {
  constexpr double kUnbounded = std::numeric_limits<double>::infinity();
  double touched = made;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* input = node.inputs[i];
    if (input == nullptr || node.op->moves(i)) continue;
    touched += volume(input->data.shape());
    if (input->type != DataType::String) continue;
    for (const std::string_view text : input->data.data<std::string_view>()) {
      touched += static_cast<double>(text.size());
    }
  }
  const auto shape = [&](std::size_t input) { return std::span(node.inputs[input]->data.shape()); };
  const std::string_view name = node.op->name();

  if (node.as<ops::Pool>() != nullptr) {
    const double window = volume(node.as<ops::Pool>()->window.kernel_shape);
    return touched + (made * std::min(window, volume(shape(0))));
  }
  if (node.as<ops::Conv>()) return touched + (made * volume(shape(1).subspan(1)));
  if (node.as<ops::ConvTranspose>()) {
    return touched + (volume(shape(0)) * volume(shape(1).subspan(1)));
  }
  if (node.as<ops::MatMul>()) return touched + (made * volume(shape(0).last(1)) / kProductsPerStep);
  if (const auto* gemm = node.as<ops::Gemm>()) {
    const double depth = volume(shape(1).subspan(gemm->transpose_b ? 1 : 0, 1));
    return touched + (made * depth / kProductsPerStep);
  }
  if (ops::is_variadic(node) || node.as<ops::Mean>())
    return touched + (made * static_cast<double>(node.inputs.size()));
  if (node.as<ops::Resize>() && node.outputs[0]->shape) {
    return touched + (4 * largest_stage(node.inputs[0]->data.shape(), node.outputs[0]->dims()));
  }
  if (name == "DFT" || name == "GridSample" || name == "STFT" || name == "TopK" ||
      name == "Unique") {
    return touched * kStepsPerSorted;
  }
  if (is_linear(node)) return touched;
  // Their work follows from attributes or from the values of their inputs.
  if (name == "RoiAlign" || name == "RegexFullMatch" || name == "TfIdfVectorizer" ||
      name.starts_with("ai.onnx.ml.")) {
    return kUnbounded;
  }
  return touched * touched;  // Each element may meet each other one.
}

}  // namespace ferrule::passes
