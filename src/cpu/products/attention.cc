// Attention takes the keys a block at a time, so its scores never exist whole.
#include <algorithm>

#include "cpu/products/attention_heads.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using ops::Attention;

/// Along an axis counted from the end, or 0 where the operand is repeated.
int64_t stride_from_end(const Operand& operand, std::size_t back) {
  const bool varies = back <= operand.rank() && operand.shape[operand.rank() - back] > 1;
  return varies ? operand.strides[operand.rank() - back] : 0;
}

int64_t mask_width(const Operand& mask) { return mask.rank() == 0 ? 1 : mask.shape.back(); }

bool has_lines(const Operand& matrices) {
  return matrices.strides.back() == 1 || matrices.strides.end()[-2] == 1;
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Attention& op, bool has_halves, bool allows_shorts)
      : op_(op), has_halves_(has_halves), allows_shorts_(allows_shorts) {}

  std::string_view name() const override {
    return allows_shorts_ ? "attention int16" : "attention";
  }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input == Attention::kKeys && has_halves_ && !is_consecutive(view, view.rank() - 2)) {
      AxisOrder order = row_major(view.rank());
      std::swap(order.end()[-2], order.back());
      return order;
    }
    const bool lies_anyhow =
        input == Attention::kKeys || (input == Attention::kValues && !has_halves_);
    return lies_anyhow ? std::nullopt : needs_rows(view);
  }

  /// As the queries lie, so that joining the heads again is free.
  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    const Strided& queries = *inputs[0];
    const bool follows = queries.rank() == output.size() && !needs_rows(queries) &&
                         queries.order().back() == output.size() - 1;
    return follows ? queries.order() : row_major(output.size());
  }

  bool can_write(const Strided& view) const override { return !needs_rows(view); }

  double flop(const Call& call) const override {
    const Shape& out = call.outputs[0].shape;
    const int64_t queries = element_count(out) / out.back();
    return 2.0 * static_cast<double>(queries) * static_cast<double>(call.inputs[1].shape.back()) *
           static_cast<double>(call.inputs[0].shape.back() + out.back());
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& keys = call.inputs[Attention::kKeys];
    const Operand& mask = call.inputs[Attention::kMask];
    const bool repeats_mask = mask && mask_width(mask) == 1 && keys.shape.back() != 1;
    if (keys.shape.end()[-2] == 0 || keys.shape.back() == 0 || repeats_mask)
      return runtime::run_plain(op_, call, stream);
    const Heads heads(call, op_.settings);
    constexpr int64_t kFewQueries = 4;
    const bool can_read =
        has_halves_ || (has_lines(keys) && has_lines(call.inputs[Attention::kValues]));
    if (can_read && heads.query_count <= kFewQueries) return attend_few(stream, heads);
    attend_many(stream, heads, allows_shorts_);
  }

  Attention op_;
  bool has_halves_;
  bool allows_shorts_;
};

}  // namespace

Heads::Heads(const Call& call, const Attention::Settings& settings)
    : settings(settings),
      query_count(call.outputs[0].shape.end()[-2]),
      depth(call.inputs[Attention::kQueries].shape.back()),
      width(call.outputs[0].shape.back()),
      call_(call),
      stored_(input(Attention::kKeys).type) {
  const Shape& shape = call.outputs[0].shape;
  count = element_count(std::span(shape).first(shape.size() - 2));
  const Operand& spans = input(Attention::kSpans);
  const Operand& mask = input(Attention::kMask);
  const int64_t keys = input(Attention::kKeys).shape.back();
  for (int64_t index = 0; index < (spans ? count : 1); index += group()) {
    if (spans) {
      ops::KeySpan::checked(spans.elements<int64_t>() + offset_of(spans, index),
                            mask ? std::min(keys, mask_width(mask)) : keys);
    }
    const auto [begin, end] = seen_by((*this)[index], 0, query_count);
    longest = std::max(longest, end - begin);
  }
}

int64_t Heads::offset_of(const Operand& operand, int64_t index) const {
  const Shape& shape = call_.outputs[0].shape;
  int64_t offset = operand.offset;
  for (std::size_t back = 3; index > 0; ++back) {
    const int64_t size = shape[shape.size() - back];
    offset += index % size * stride_from_end(operand, back);
    index /= size;
  }
  return offset;
}

Head Heads::operator[](int64_t index) const {
  const auto rows_of = [&](const Operand& operand) {
    if (!operand) return simd::Sink{};
    return simd::Sink{operand.elements<float>() + offset_of(operand, index),
                      stride_from_end(operand, 2)};
  };
  const simd::Sink queries = rows_of(input(Attention::kQueries));
  const simd::Sink mask = rows_of(input(Attention::kMask));
  Head head{{queries.data, queries.stride},
            offset_of(input(Attention::kKeys), index),
            offset_of(input(Attention::kValues), index),
            {mask.data, mask.stride},
            rows_of(call_.outputs[0]),
            {0, 0, input(Attention::kKeys).shape.back()}};
  if (const Operand& spans = input(Attention::kSpans)) {
    const int64_t* const numbers = spans.elements<int64_t>() + offset_of(spans, index);
    head.span = {numbers[0], numbers[1], numbers[2]};
  }
  if (const float* sink = rows_of(input(Attention::kSinks)).data) {
    // The product with zero makes the total NaN if the sink is not finite.
    if (*sink != simd::kHiddenScore) head.start = {*sink, 1 + (*sink * 0)};
  }
  return head;
}

int64_t Heads::group() const {
  const Shape& shape = call_.outputs[0].shape;
  const auto is_shared = [&](Attention::Input which) {
    return stride_from_end(input(which), 3) == 0;
  };
  const bool shares = shape.size() > 2 && is_shared(Attention::kKeys) &&
                      is_shared(Attention::kValues) && is_shared(Attention::kSpans);
  return shares ? shape.end()[-3] : 1;
}

simd::Left Heads::keys(const simd::Routines& simd, const Head& head, int64_t first, int64_t count,
                       float* scratch) const {
  const Operand& all = input(Attention::kKeys);
  const int64_t offset = head.keys + (first * all.strides.back());
  if (stored_ == DataType::Float32)
    return {all.elements<float>() + offset, all.strides.end()[-2], all.strides.back()};
  simd.attention.widen(count, depth, {all.elements<std::uint16_t>() + offset, all.strides.back()},
                       stored_ == DataType::Float16, {scratch, depth});
  return {scratch, 1, depth};
}

simd::Left Heads::values(const simd::Routines& simd, const Head& head, int64_t first, int64_t count,
                         float* scratch) const {
  const Operand& all = input(Attention::kValues);
  const int64_t stride = all.strides.end()[-2];
  const int64_t offset = head.values + (first * stride);
  if (stored_ == DataType::Float32)
    return {all.elements<float>() + offset, stride, all.strides.back()};
  simd.attention.widen(count, width, {all.elements<std::uint16_t>() + offset, stride},
                       stored_ == DataType::Float16, {scratch, width});
  return {scratch, width};
}

simd::ScoreBlock Heads::score_block(const Head& head, int64_t query, int64_t queries, int64_t key,
                                    int64_t keys, simd::Sink scores,
                                    simd::RunningSoftmax* running) const {
  const int64_t position = head.span.first_query + query;
  return {queries,
          keys,
          scores,
          settings.scale,
          settings.cap,
          head.mask.from(query, key),
          settings.band.begin(position) - key,
          settings.band.end(position) - key,
          running};
}

void Heads::conclude(const Head& head, int64_t query, const simd::RunningSoftmax& running) const {
  if (running.total > 0 || settings.zeroes == Attention::Zeroes::All) return;
  const auto [begin, end] = seen_by(head, query, 1);
  const auto hides = [](float added) { return added == simd::kHiddenScore; };
  const bool is_blind = settings.zeroes == Attention::Zeroes::Blind && head.mask.data != nullptr &&
                        std::all_of(head.mask[query] + begin, head.mask[query] + end, hides);
  std::fill_n(head.out[query], width, is_blind || begin == end ? 0 : std::nanf(""));
}

KernelPtr lower_attention(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<Attention>();
  if (op == nullptr) return nullptr;
  const bool has_halves = node.inputs[Attention::kKeys]->type != DataType::Float32;
  return std::make_unique<AttentionKernel>(*op, has_halves, lowering.allows_shorts);
}

}  // namespace ferrule::cpu
