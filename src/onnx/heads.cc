#include "onnx/heads.h"

#include "onnx/lowering.h"
#include "onnx/transformer_lowering.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// `positions` is null if the tables have a row for each token already.
Value* embed_positions(Composer& c, Value* cosines, Value* sines, Value* positions, bool is_folded,
                       int64_t heads) {
  const int64_t stated = ops::bounded(c.attributes(), "rotary_embedding_dim", 0, 0);
  Value* x = c.widened(c.input(0));
  if (is_folded) x = unfold_heads(c, x, heads, "input");
  const auto table = [&](Value* all, std::string_view what) {
    Value* rows = positions != nullptr ? c("Gather", {all, positions}) : all;
    const Dim pairs = floor_divide(stated > 0 ? stated : dim_of(x, 3), 2);
    ops::expect_shape(ranked(rows), {Dim::unknown(), Dim::unknown(), pairs}, what);
    return c.unsqueeze(c.widened(rows), {is_folded ? 2 : 1});
  };
  const Rotation rotation{table(cosines, "cos_cache"), table(sines, "sin_cache"),
                          stated > 0 ? c.integers({stated}) : nullptr,
                          ops::flag(c.attributes(), "interleaved")};
  return c.cast(c.reshape(rotation.apply(c, x), {c("Shape", {c.input(0)})}), c.input(0)->type);
}

/// For (x, positions, cosines, sines). Unless an attribute says, the tables span a whole head.
int64_t count_folded_heads(Composer& c) {
  const int64_t heads = ops::bounded(c.attributes(), "num_heads", 0, 0);
  if (heads > 0) return heads;
  const Dim width = dim_of(c.input(0), 2);
  const Dim pairs = dim_of(c.input(2), 1);
  ops::expect_rank(c.input(0), 3, "input");
  ops::expect_rank(ranked(c.input(2)), 2, "cos_cache");
  if (!width.is_constant() || !pairs.is_constant()) throw LeftOpen();
  return std::max<int64_t>(width.value() / std::max<int64_t>(2 * pairs.value(), 1), 1);
}

/// Which of a token's three positions turns each pair. The sections follow each other, or take
/// turns until the second and the third run out.
Value* sections_of_pairs(Composer& c) {
  const Shape sections = ops::bounded_list(c.attributes(), "mrope_section", 0);
  if (sections.size() != 3)
    invalid("attribute \"mrope_section\": expected 3 sizes, got {}", sections.size());
  const int64_t layout = ops::bounded(c.attributes(), "mrope_layout", 0, 0);
  if (layout > 1) invalid("attribute \"mrope_layout\": expected 0 or 1, got {}", layout);
  const Dim count = dim_of(c.input(2), 1);
  if (!count.is_constant()) throw LeftOpen();
  if (count != sections[0] + sections[1] + sections[2]) {
    invalid("attribute \"mrope_section\": expected a sum of {}, got {}", count.value(),
            to_string(sections));
  }
  const DataType type = DataType::Int64;
  Value* pairs = count_to(c, c.size(c.input(2), 1));
  if (layout == 0) {
    const auto reach = [&](int64_t start) {
      return c.cast(c("GreaterOrEqual", {pairs, c.integers({start})}), type);
    };
    return c("Add", {reach(sections[0]), reach(sections[0] + sections[1])});
  }
  Value* turn = c("Mod", {pairs, c.integers({3})});
  Value* ends = c("Gather", {c.integers({0, 3 * sections[1], 3 * sections[2]}), turn});
  return c("Where", {c("Less", {pairs, ends}), turn, c.integers({0})});
}

}  // namespace

Value* unfold_heads(Composer& c, Value* x, int64_t heads, std::string_view what) {
  ops::expect_rank(ranked(x), 3, what);
  const Dim width = dim_of(x, 2);
  if (width.is_constant() && width.value() % heads != 0) {
    invalid("{}: {} does not divide into {} heads", what, to_string(x->dims()), heads);
  }
  if (differs(width, 0)) return c("Reshape", {x, c.integers({0, 0, heads, width.value() / heads})});
  return c.reshape(x, {c.size(x, 0), c.size(x, 1), c.integers({heads}),
                       c("Div", {c.size(x, 2), c.integers({heads})})});
}

bool has_folded_heads(Composer& c, const Value* x, std::string_view attribute) {
  return x->shape ? x->rank() != 4 : c.attributes().get<int64_t>(attribute, 0) > 0;
}

Value* Rotation::apply(Composer& c, Value* x) const {
  const Dim size = dim_of(x, 3);
  Value* end = turned != nullptr ? turned : c.size(x, 3);
  const Dim count = end->elements().value_or(Dims{Dim::unknown()})[0];
  if (count.is_constant() &&
      (count.value() % 2 != 0 || (size.is_constant() && count.value() > size.value()))) {
    invalid("expected an even number of rotated elements within a head of {}, got {}",
            to_string(size), count.value());
  }
  Value* half = c("Div", {end, c.integers({2})});
  Value* a = c.slice(x, 3, c.integers({0}), interleaved ? end : half, interleaved ? 2 : 1);
  Value* b = c.slice(x, 3, interleaved ? c.integers({1}) : half, end, interleaved ? 2 : 1);
  Values parts{c("Sub", {c("Mul", {a, cosines}), c("Mul", {b, sines})}),
               c("Add", {c("Mul", {a, sines}), c("Mul", {b, cosines})})};
  if (interleaved) {
    parts = {c.reshape(c.join({c.unsqueeze(parts[0], {4}), c.unsqueeze(parts[1], {4})}, 4),
                       {c.sizes(x, 0, 3), end})};
  }
  if (turned != nullptr && size != count) parts.push_back(c.slice(x, 3, end, c.size(x, 3)));
  return c.join(parts, 3);
}

// (x, cosines, sines, positions?).
Values lower_rotary_embedding(Composer& c) {
  const bool is_folded = has_folded_heads(c, c.input(0), "num_heads");
  return {embed_positions(c, c.input(1), c.input(2), c.optional(3), is_folded,
                          is_folded ? ops::bounded(c.attributes(), "num_heads", 1) : 0)};
}

// (x, positions, cosines, sines). The positions may be just that of the first token.
Values lower_microsoft_rotary_embedding(Composer& c) {
  Value* x = c.input(0);
  const bool is_folded = known_rank(x) != 4;
  const int64_t heads = is_folded ? count_folded_heads(c) : 0;
  Value* positions = c.input(1);
  ops::expect_type(positions->type, ops::Types::Index, "position_ids");
  if (known_rank(positions) < 2) {
    positions = c("Add", {c.reshape(c.cast(positions, DataType::Int64), {c.integers({1, 1})}),
                          count_to(c, c.size(x, is_folded ? 1 : 2))});
  }
  return {embed_positions(c, c.input(2), c.input(3), positions, is_folded, heads)};
}

// (x, positions [3, B, L], cosines, sines). A token has a time, a row and a column.
Values lower_multimodal_rotary_embedding(Composer& c) {
  Value* x = c.input(0);
  const bool is_folded = known_rank(x) != 4;
  const int64_t heads = is_folded ? count_folded_heads(c) : 0;
  ops::expect_type(c.input(1)->type, ops::Types::Index, "position_ids");
  ops::expect_shape(ranked(c.input(1)), {3, dim_of(x, 0), dim_of(x, is_folded ? 1 : 2)},
                    "position_ids");
  ops::expect_rank(ranked(c.input(2)), 2, "cos_cache");
  ops::expect_shape(ranked(c.input(3)), {dim_of(c.input(2), 0), dim_of(c.input(2), 1)},
                    "sin_cache");
  Value* positions =
      c("Gather", {c.transpose(c.input(1), {1, 2, 0}), sections_of_pairs(c)}, {{"axis", 2}});
  const auto for_each_token = [&](Value* table) {
    Value* rows = c("GatherElements", {table, c("Flatten", {positions}, {{"axis", 2}})});
    rows = c.widened(c.reshape(rows, {c("Shape", {positions})}));
    const float scale = c.attributes().get("scale", 1.0F);
    return scale == 1 ? rows : c("Mul", {rows, c.number(scale, rows->type)});
  };
  return {embed_positions(c, for_each_token(c.input(2)), for_each_token(c.input(3)), nullptr,
                          is_folded, heads)};
}

}  // namespace ferrule::onnx
