// Hyper-connections: several residual streams side by side, which are mixed around each layer.
#include <numeric>

#include "onnx/transformer_lowering.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// Input 0 as [..., streams, H]. With `num_branches`, it has those two axes as one.
Value* separate_streams(Composer& c) {
  Value* x = c.widened(c.input(0));
  const int64_t count = ops::bounded(c.attributes(), "num_branches", 0, 0);
  ops::expect_min_rank(ranked(x), count > 0 ? 1 : 2, "the streams");
  if (count == 0) return x;
  return split_last_axis(c, x,
                         {c.integers({count}), quotient(c, c.size(x, -1), c.integers({count}))});
}

/// A factor for each stream or for each of its elements, as [..., streams, 1 or H].
Value* stream_gates(Composer& c, std::size_t input, Value* streams, std::string_view what) {
  Value* gates = c.widened(c.input(input));
  const std::size_t rank =
      known_rank(c.input(0)) + (ops::flag(c.attributes(), "num_branches") ? 1 : 0);
  if (known_rank(gates) + 1 == rank) {
    Value* count = c.size(streams, -2);
    gates = split_last_axis(c, gates, {count, quotient(c, c.size(gates, -1), count)});
  }
  ops::expect_rank(ranked(gates), rank, what);
  if (streams->shape) ops::expect_broadcasts_to(ranked(gates), streams->dims(), what);
  return gates;
}

Value* joined_streams(Composer& c, Value* y) {
  return c.cast(c.reshape(y, {c("Shape", {c.input(0)})}), c.input(0)->type);
}

}  // namespace

// (streams, scale?). The scale is for each element of one stream, or of all.
Values lower_branchwise_rms_normalization(Composer& c) {
  Value* streams = separate_streams(c);
  Value* ones = c("Expand", {c.number(1, streams->type), c.size(streams, -1)});
  Value* y = c.add("RMSNormalization", {streams, ones}, c.attributes())[0];
  if (Value* scale = c.widened(c.optional(1)))
    y = c("Mul", {y, c.reshape(scale, {c.integers({-1}), c.size(streams, -1)})});
  return {joined_streams(c, y)};
}

// (streams, gates) to their weighted sum.
Values lower_hyper_connection_pre_mix(Composer& c) {
  Value* streams = separate_streams(c);
  Value* terms = c("Mul", {streams, stream_gates(c, 1, streams, "pre_mix")});
  Value* sum = c("ReduceSum", {terms, c.integers({-2})}, {{"keepdims", 0}});
  Value* scale = c.number(c.attributes().get("reduction_scale", 1.0F), sum->type);
  return {c.cast(c("Mul", {sum, scale}), c.input(0)->type)};
}

// (streams, a layer's output, gates, mix [..., from, to]?) to the streams with that output added.
Values lower_hyper_connection_post_mix(Composer& c) {
  Value* streams = separate_streams(c);
  Value* added =
      c("Mul", {c.unsqueeze(c.widened(c.input(1)), {-2}), stream_gates(c, 2, streams, "post_mix")});
  if (Value* mix = c.widened(c.optional(3))) {
    ops::expect_min_rank(ranked(mix), 2, "stream_mix");
    Shape order(known_rank(mix));
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-2], order.back());
    streams = c("MatMul", {c.transpose(mix, order), streams});
  }
  return {joined_streams(c, c("Add", {streams, added}))};
}

}  // namespace ferrule::onnx
