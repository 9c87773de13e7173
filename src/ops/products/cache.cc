#include "ops/products/cache.h"

#include <algorithm>
#include <cstring>

#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// Of one sequence, before the step and after it.
std::pair<int64_t, int64_t> lengths_of(Inputs inputs, int64_t batch, int64_t steps) {
  int64_t last = 0;
  load<int64_t>(inputs[CacheLayout::kLastPositions], {&last, 1}, batch);
  const auto most = scalar<int64_t>(inputs[CacheLayout::kTotal]);
  if (last < -1 || last >= most) {
    invalid("seqlens_k: expected a length less one, below the total_sequence_length of {}, got {}",
            most, last);
  }
  const int64_t longest = std::min(steps, last + 1);
  int64_t added = longest;
  if (const Tensor& given = inputs[CacheLayout::kNewLengths])
    load<int64_t>(given, {&added, 1}, batch);
  if (added < 0 || added > longest)
    invalid("query_seqlens: expected 0 to {}, got {}", longest, added);
  return {last + 1 - added, last + 1};
}

class AppendToCache final : public Op {
 public:
  std::string_view name() const override { return "AppendToCache"; }
  Arity arity() const override { return {0, 4, 2}; }
  bool shape_needs_data(std::size_t input) const override { return input == kCapacity; }
  bool updates_first_input() const override { return true; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(std::array{inputs[kUpdate], inputs[kPast]}, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[kUpdate], 4, "the new keys or values");
    Dims shape = inputs[kUpdate]->dims();
    if (differs(product(inputs[kWrites]->dims()), shape[0] * 3))
      invalid("expected as many sequences of keys and values as of queries");
    const Dim steps = std::exchange(shape[2], Dim::unknown());
    expect_shape(inputs[kPast], shape, "the past");
    shape[2] = listed_shape(*inputs[kCapacity], "capacity").value_or(unknown_dims(1))[0];
    outputs[0].shape = shape;
    shape[2] = steps.is_constant() ? std::max<int64_t>(steps.value() - 1, 0) : Dim::unknown();
    if (outputs.size() > 1) outputs[1].shape = shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = outputs[0].shape();
    const std::span writes = inputs[kWrites].data<int64_t>();
    const int64_t held = inputs[kPast] ? inputs[kPast].shape()[2] : 0;
    for (int64_t batch = 0; batch < shape[0]; ++batch) {
      if (writes[(3 * batch) + 1] > inputs[kUpdate].shape()[2])
        invalid("expected as many new values as new keys");
      if (writes[3 * batch] <= held) continue;
      invalid("seqlens_k: it counts {} earlier tokens, and the past holds {}", writes[3 * batch],
              held);
    }
    const bool is_in_place = inputs[kPast].bytes().data() == outputs[0].bytes().data();
    const int64_t rows_moved = is_in_place ? inputs[kUpdate].shape()[2] : shape[2];
    workers.share(shape[0] * shape[1], rows_moved * shape[3], [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) {
        const std::span write = writes.subspan(3 * (head / shape[1]));
        const int64_t row_bytes = shape[3] * static_cast<int64_t>(element_size(outputs[0].type()));
        const auto rows_of = [&](auto& tensor) {
          const int64_t size = tensor ? tensor.shape()[2] * row_bytes : 0;
          return tensor.bytes().subspan(head * size, size);
        };
        const Sequence sequence{rows_of(inputs[kPast]).first(write[0] * row_bytes),
                                rows_of(inputs[kUpdate]).first(write[1] * row_bytes)};
        const int64_t dropped = write[2] * row_bytes;
        if (outputs.size() > 1) {
          const std::span evicted = rows_of(outputs[1]);
          sequence.copy(dropped - std::ssize(evicted), evicted, true);
        }
        sequence.copy(dropped, rows_of(outputs[0]), !is_in_place);
      }
    });
  }

  enum Input : std::uint8_t { kPast, kUpdate, kWrites, kCapacity };

 private:
  /// The bytes of one head's rows.
  struct Sequence {
    /// From `start` on, which may be negative. `to` may lie where the past does.
    void copy(int64_t start, std::span<std::byte> to, bool zeroes_the_rest) const {
      const auto zero = [&](int64_t count) {
        if (zeroes_the_rest) std::fill_n(to.begin(), count, std::byte{});
        to = to.subspan(count);
      };
      zero(std::clamp<int64_t>(-start, 0, std::ssize(to)));
      start = std::max<int64_t>(start, 0);
      for (const std::span<const std::byte> part : {past, update}) {
        const int64_t skipped = std::min(start, std::ssize(part));
        const int64_t count = std::min(std::ssize(part) - skipped, std::ssize(to));
        if (count > 0 && to.data() != &part[skipped])
          std::memmove(to.data(), &part[skipped], count);
        start -= skipped;
        to = to.subspan(count);
      }
      zero(std::ssize(to));
    }

    std::span<const std::byte> past;
    std::span<const std::byte> update;
  };
};

}  // namespace

DataType CacheCapacity::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[0], Types::Index, "total_sequence_length");
  return DataType::Int64;
}

void CacheCapacity::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_scalar(inputs[0], "total_sequence_length");
  expect_rank(inputs[1], 4, "past_key");
  outputs[0].shape = Dims{1};
}

std::vector<Tensor> CacheCapacity::run(Inputs inputs, std::size_t /*outputs*/,
                                       const Workers& /*workers*/) const {
  const auto total = scalar<int64_t>(inputs[0]);
  if (total < 0) invalid("total_sequence_length: expected 0 or more, got {}", total);
  return {Tensor::from<int64_t>({1}, {std::max(inputs[1] ? inputs[1].shape()[2] : 0, total)})};
}

bool is_only_measured(const Op& op, std::size_t input) {
  return input == 1 && dynamic_cast<const CacheCapacity*>(&op) != nullptr;
}

DataType CacheLayout::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[kLastPositions], Types::Index, "seqlens_k");
  expect_type(inputs[kTotal], Types::Index, "total_sequence_length");
  expect_type(inputs[kNewLengths], Types::Index, "query_seqlens");
  expect_type(inputs[kPositions], Types::Index, "position_ids");
  return DataType::Int64;
}

void CacheLayout::infer(InputFacts inputs, OutputFacts outputs) const {
  const Dims sizes = listed_shape(*inputs[kSizes], "sizes").value_or(unknown_dims(4));
  if (differs(sizes[2], 0) && differs(sizes[2], sizes[1])) {
    invalid("key: expected a length of {}, or none, got {}", to_string(sizes[1]),
            to_string(sizes[2]));
  }
  if (sizes[3].is_constant() && sizes[3].value() < window)
    invalid("past_key: a cache of {} cannot hold a window of {}", sizes[3].value(), window);
  // Exporters write [B] or [B, 1].
  if (differs(product(inputs[kLastPositions]->dims()), sizes[0])) {
    invalid("seqlens_k: expected [{}], got {}", to_string(sizes[0]),
            to_string(inputs[kLastPositions]->dims()));
  }
  expect_scalar(inputs[kTotal], "total_sequence_length");
  expect_shape(inputs[kNewLengths], {sizes[0]}, "query_seqlens");
  expect_shape(inputs[kPositions], {sizes[0], Dim::unknown()}, "position_ids");
  const Dim spare = inputs[kPositions] != nullptr ? inputs[kPositions]->dims()[1] - sizes[1] : 0;
  if (spare.is_constant() && spare.value() < 0)
    invalid("position_ids: expected one for each of {} tokens", to_string(sizes[1]));
  outputs[0].shape = {sizes[0], 3};
  outputs[1].shape = {sizes[0], 1, 1, 1, 3};
  outputs[2].shape = {sizes[0], sizes[1]};
}

void CacheLayout::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const std::span sizes = inputs[kSizes].data<int64_t>();
  const int64_t steps = sizes[1];
  for (int64_t batch = 0; batch < sizes[0]; ++batch) {
    const auto [past, total] = lengths_of(inputs, batch, steps);
    const int64_t added = sizes[2] > 0 ? total - past : 0;
    const int64_t used = rows_held(total - added, sizes[3]);
    const int64_t held = rows_held(total, sizes[3]);
    std::ranges::copy(std::array{used, added, used + added - held},
                      &outputs[0].data<int64_t>()[3 * batch]);
    // Attention reads the evicted rows ahead of the others.
    const int64_t end = held + (window > 0 ? std::max<int64_t>(sizes[2] - 1, 0) : 0);
    std::ranges::copy(std::array{end - (total - past), end - std::min(end, used + added), end},
                      &outputs[1].data<int64_t>()[3 * batch]);
    const std::span positions = outputs[2].data<int64_t>().subspan(batch * steps, steps);
    std::ranges::fill(positions, 0);
    find_positions(inputs, batch, past, positions.first(total - past));
  }
}

/// A sliding cache that overflows drops all but a window's worth.
int64_t CacheLayout::rows_held(int64_t length, int64_t capacity) const {
  if (window == 0 || length <= capacity) return length;
  return window + ((length - capacity - 1) % (capacity - window + 1));
}

/// For a first prompt, only the first of the given positions counts.
void CacheLayout::find_positions(Inputs inputs, int64_t batch, int64_t past,
                                 std::span<int64_t> found) const {
  const int64_t steps = inputs[kSizes].data<int64_t>()[1];
  const bool is_first_prompt = !inputs[kNewLengths] && scalar<int64_t>(inputs[kTotal]) == steps;
  const bool are_given = inputs[kPositions] && !is_first_prompt;
  if (are_given) load<int64_t>(inputs[kPositions], found, batch * inputs[kPositions].shape()[1]);
  int64_t next = found.empty() ? 0 : scalar<int64_t>(inputs[kPositions], past);
  for (int64_t& position : found) {
    if (!are_given) position = next;
    if (position < 0 || position >= table_rows) {
      invalid("position {} lies outside the {} that the model's rotary embedding has", position,
              table_rows);
    }
    next = position + 1;
  }
}

std::optional<std::size_t> writes_input(const Op& op) {
  if (dynamic_cast<const AppendToCache*>(&op) == nullptr) return std::nullopt;
  return AppendToCache::kWrites;
}

bool moves_old_rows(std::span<const int64_t> writes) {
  for (; !writes.empty(); writes = writes.subspan(3)) {
    if (writes[0] > 0 && writes[2] > 0) return true;
  }
  return false;
}

OpPtr make_append_to_cache() { return std::make_shared<AppendToCache>(); }

}  // namespace ferrule::ops
