#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "onnx/lowering.h"
#include "onnx/nchwc.h"
#include "ops/rules.h"

// The operators of ONNX Runtime and TensorRT that are not those of transformers.
namespace ferrule::onnx {
namespace {

/// An operator of the table that goes by another name too.
Values same_as(Composer& c, std::string_view type, std::size_t outputs = 1) {
  return c.add(type, all_inputs(c), c.attributes(), outputs);
}

/// An operator of the table, on a first input and a result that have their channels last.
Values with_channels_last(Composer& c, std::string_view type, std::size_t rank) {
  ops::expect_min_rank(ranked(c.input(0)), 3, "input");
  Shape first(std::max<std::size_t>(rank, 3));
  std::iota(first.begin(), first.end(), 0);
  Shape last = first;
  std::rotate(first.begin() + 1, first.end() - 1, first.end());
  std::rotate(last.begin() + 1, last.begin() + 2, last.end());
  Values inputs = all_inputs(c);
  inputs[0] = c.transpose(inputs[0], first);
  return {c.transpose(c.add(type, inputs, c.attributes())[0], last)};
}

/// (a [M, K], b [N, K]) to the distances [M, N], as |a|² + |b|² - 2 a·b.
Values lower_c_dist(Composer& c) {
  const bool takes_root =
      ops::choice<bool>(c.attributes(), "metric", {{"sqeuclidean", false}, {"euclidean", true}});
  Value* a = c.widened(c.input(0));
  Value* b = c.widened(c.input(1));
  const auto squares = [&](Value* x) { return c("ReduceSumSquare", {x, c.integers({1})}); };
  Value* y = c.add("Gemm", {a, b}, {{{"transB", 1}, {"alpha", -2.0F}}})[0];
  y = c("Add", {c("Add", {y, squares(a)}), c.transpose(squares(b), {1, 0})});
  y = c("Max", {y, c.number(0, y->type)});  // Rounding may leave less.
  return {c.cast(takes_root ? c("Sqrt", {y}) : y, c.input(0)->type)};
}

/// (x, weights, pads, bias?). Pads that are computed cut the whole result.
Values lower_conv_transpose_with_dynamic_pads(Composer& c) {
  Value* pads = c.input(2);
  ops::expect_type(pads->type, ops::Types::Index, "Pads");
  ops::expect_rank(ranked(pads), 1, "Pads");
  ops::Attributes attributes = c.attributes();
  const std::string automatic = attributes.get<std::string>("auto_pad", "");
  const std::optional<Shape> known = pads->integers();
  if (!automatic.starts_with("SAME")) {
    attributes.values.erase("auto_pad");
    if (known) attributes.values["pads"] = *known;
  }
  Value* y = c.add("ConvTranspose", {c.input(0), c.input(1), c.optional(3)}, attributes)[0];
  if (known || automatic.starts_with("SAME")) return {y};
  Shape axes(known_rank(y) - 2);
  std::iota(axes.begin(), axes.end(), 2);
  // As a shape, the pads are refused if one is negative.
  Value* checked = c("Shape",
                     {c("Expand", {c.number(0, DataType::UInt8),
                                   c.join({c.integers({0}), c.cast(pads, DataType::Int64)})})},
                     {{"start", 1}});
  return {c("Pad", {y, c("Neg", {checked}), nullptr, c.integers(axes)})};
}

Values lower_efficient_nms(Composer& c) { return same_as(c, "EfficientNMS_TRT", 4); }

Values lower_expand_dims(Composer& c) {
  ops::expect_scalar(ranked(c.input(1)), "axis");
  return {c("Unsqueeze", {c.input(0), c.reshape(c.input(1), {c.integers({1})})})};
}

Values lower_mat_mul_integer_16(Composer& c) {
  const auto operand = [&](Value* x) {
    if (x->type != DataType::Int16 && x->type != DataType::UInt16)
      invalid("expected integers of 16 bits, got {}", describe(x->type));
    return c.cast(x, DataType::Int32);
  };
  Value* y = c("MatMul", {operand(c.input(0)), operand(c.input(1))});
  const bool is_unsigned =
      c.input(0)->type == DataType::UInt16 && c.input(1)->type == DataType::UInt16;
  return {is_unsigned ? c.cast(y, DataType::UInt32) : y};
}

Values lower_microsoft_gather_nd(Composer& c) { return same_as(c, "GatherND"); }
Values lower_microsoft_grid_sample(Composer& c) { return same_as(c, "GridSample"); }
Values lower_microsoft_trilu(Composer& c) { return same_as(c, "Trilu"); }

/// (x, pads, value?), where the pads may be a matrix of one row.
Values lower_microsoft_pad(Composer& c) {
  return c.add("Pad", {c.input(0), c.reshape(c.input(1), {c.integers({-1})}), c.optional(2)},
               c.attributes());
}

Values lower_microsoft_q_linear_conv(Composer& c) {
  if (!ops::flag(c.attributes(), "channels_last")) return same_as(c, "QLinearConv");
  return with_channels_last(c, "QLinearConv",
                            known_rank(c.input(0)->shape ? c.input(0) : c.input(3)));
}

Values lower_microsoft_range(Composer& c) {
  Value* step = c.optional(2) != nullptr ? c.input(2) : c.number(1, c.input(0)->type);
  return {c("Range", {c.input(0), c.input(1), step})};
}

/// To (values in the order that they come, the index of each element's, counts).
Values lower_microsoft_unique(Composer& c) {
  ops::expect_rank(ranked(c.input(0)), 1, "input");
  const Values all = c.add("Unique", {c.input(0)}, {{{"sorted", 0}}}, 4);
  return {all[0], all[2], all[3]};
}

Values lower_nhwc_max_pool(Composer& c) {
  return with_channels_last(c, "MaxPool", c.attributes().require<Shape>("kernel_shape").size() + 2);
}

Values lower_transpose_mat_mul(Composer& c) {
  return find_lowering("com.microsoft.FusedMatMul")->lower(c);
}

/// PyTorch's `unfold`: an axis counts the windows, and a new last axis goes through each.
Values lower_unfold_tensor(Composer& c) {
  Value* x = c.input(0);
  const int64_t size = ops::bounded(c.attributes(), "size", 0);
  const int64_t step = ops::bounded(c.attributes(), "step", 1, 1);
  const std::size_t rank = known_rank(x);
  const auto axis =
      static_cast<int64_t>(resolve_axis(c.attributes().get<int64_t>("dim", -1), rank));
  if (const Dim length = dim_of(x, axis); length.is_constant() && length.value() < size)
    invalid("attribute \"size\": expected at most {}, got {}", length.value(), size);
  // There is always one window, so that Gather refuses an axis that is too short.
  Value* room = c("Max", {c("Sub", {c.size(x, axis), c.integers({size - 1})}), c.integers({1})});
  Value* places =
      c("Add", {c.unsqueeze(count_to(c, room, step), {1}), count_to(c, c.integers({size}))});
  Shape order(rank + 1);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return {c.transpose(c("Gather", {x, places}, {{"axis", axis}}), order)};
}

/// (characters [words, L], filters [M, 1, K, E], bias [M], embeddings [V, E]) to [words, M]: the
/// highest tanh of a convolution over each word. Zeros end a word, and an empty one gives zeros.
Values lower_word_conv_embedding(Composer& c) {
  Value* characters = c.cast(c.input(0), DataType::Int64);
  Value* filters = c.input(1);
  const auto stated = [&](std::string_view name) {
    const int64_t size = ops::bounded(c.attributes(), name, -1, -1);
    return size < 0 ? Dim::unknown() : Dim(size);
  };
  ops::expect_type(c.input(0)->type, ops::Types::Index, "Sequence");
  ops::expect_rank(ranked(characters), 2, "Sequence");
  ops::expect_shape(
      ranked(filters),
      {stated("embedding_size"), 1, stated("conv_window_size"), stated("char_embedding_size")},
      "W");
  ops::expect_shape(ranked(c.input(3)), {Dim::unknown(), dim_of(filters, 3)}, "C");

  Value* embedded = c.unsqueeze(c("Gather", {c.input(3), characters}), {1});
  Value* sums = c("Squeeze", {c("Conv", {embedded, filters, c.input(2)}), c.integers({3})});
  Value* zero = c.integers({0});
  Value* is_used = c("Greater", {characters, zero});
  Value* length = c("ReduceSum", {c.cast(is_used, DataType::Int64), c.integers({1})});
  Value* last = c("Max", {c("Sub", {length, c.size(filters, 2)}), zero});
  Value* fits = c("LessOrEqual", {count_to(c, c.size(sums, 2)), c.unsqueeze(last, {1})});
  Value* best =
      c("ReduceMax", {c("Where", {fits, sums, c.number(-INFINITY, sums->type)}), c.integers({2})},
        {{"keepdims", 0}});
  return {c("Where", {c.slice(is_used, 1, zero, c.integers({1})), c("Tanh", {best}),
                      c.number(0, best->type)})};
}

constexpr auto kContribLowerings = std::to_array<Lowering>({
    {"TRT.EfficientNMS_TRT", 3, lower_efficient_nms},
    {"com.microsoft.CDist", 2, lower_c_dist},
    {"com.microsoft.ConvTransposeWithDynamicPads", 4, lower_conv_transpose_with_dynamic_pads},
    {"com.microsoft.ExpandDims", 2, lower_expand_dims},
    {"com.microsoft.GatherND", 2, lower_microsoft_gather_nd},
    {"com.microsoft.GridSample", 2, lower_microsoft_grid_sample},
    {"com.microsoft.MatMulInteger16", 2, lower_mat_mul_integer_16},
    {"com.microsoft.NhwcMaxPool", 1, lower_nhwc_max_pool},
    {"com.microsoft.Pad", 3, lower_microsoft_pad},
    {"com.microsoft.QLinearConv", 9, lower_microsoft_q_linear_conv, 7},
    {"com.microsoft.Range", 3, lower_microsoft_range},
    {"com.microsoft.TransposeMatMul", 2, lower_transpose_mat_mul},
    {"com.microsoft.Trilu", 2, lower_microsoft_trilu},
    {"com.microsoft.UnfoldTensor", 1, lower_unfold_tensor},
    {"com.microsoft.Unique", 1, lower_microsoft_unique},
    {"com.microsoft.WordConvEmbedding", 4, lower_word_conv_embedding},
    {"com.microsoft.nchwc.AveragePool", 1, lower_nchwc_average_pool},
    {"com.microsoft.nchwc.Conv", 4, lower_nchwc_conv},
    {"com.microsoft.nchwc.GlobalAveragePool", 1, lower_nchwc_global_average_pool},
    {"com.microsoft.nchwc.GlobalMaxPool", 1, lower_nchwc_global_max_pool},
    {"com.microsoft.nchwc.MaxPool", 1, lower_nchwc_max_pool},
    {"com.microsoft.nchwc.ReorderInput", 1, lower_nchwc_reorder_input},
    {"com.microsoft.nchwc.ReorderOutput", 1, lower_nchwc_reorder_output},
    {"com.microsoft.nchwc.Upsample", 1, lower_nchwc_upsample},
    {"trt.plugins.EfficientNMS_TRT", 3, lower_efficient_nms},
});

static_assert(std::ranges::is_sorted(kContribLowerings, {}, &Lowering::type));

}  // namespace

std::span<const Lowering> contrib_lowerings() { return kContribLowerings; }

}  // namespace ferrule::onnx
