#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/op.h"

// A decoder's cache of keys and values. It has a capacity, and how much of it is in use is data, so
// the shapes stay the same from token to token. No model names these operators.
namespace ferrule::ops {

/// (total_length, past [B, H, C, D]?) to int64 [1]: the larger of the two lengths. It runs between
/// segments, so that a decoder's steps do not bind again while the total grows within the capacity.
class CacheCapacity final : public EagerOp {
 public:
  std::string_view name() const override { return "CacheCapacity"; }
  Arity arity() const override { return {1, 2}; }
  bool shares_memory() const override { return false; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                          const Workers& workers) const override;
};

/// Whether it is a CacheCapacity's past, whose elements may lie anywhere.
bool is_only_measured(const Op& op, std::size_t input);

/// (sizes, last_positions [B], total_length, new_lengths [B]?, positions [B, S]?) to
/// (writes [B, 3], spans [B, 1, 1, 1, 3], positions [B, S]), all int64: where one step's tokens go.
/// The sizes are B, S, the number of new keys, which is S or 0, and a sliding cache's capacity. The
/// writes are for AppendToCache, the spans for Attention, and the positions for a rotary embedding.
class CacheLayout final : public Op {
 public:
  CacheLayout(int64_t window, int64_t table_rows) : window(window), table_rows(table_rows) {}

  std::string_view name() const override { return "CacheLayout"; }
  Arity arity() const override { return {3, 5, 3}; }
  bool shape_needs_data(std::size_t input) const override { return input == kSizes; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  enum Input : std::uint8_t { kSizes, kLastPositions, kTotal, kNewLengths, kPositions };

  /// If positive, the cache slides: it holds at least so many of the latest positions.
  const int64_t window;
  const int64_t table_rows;  ///< Of the rotary embedding.

 private:
  int64_t rows_held(int64_t length, int64_t capacity) const;
  void find_positions(Inputs inputs, int64_t batch, int64_t past, std::span<int64_t> found) const;
};

/// (past [B, H, P, D]?, update [B, H, S, D], writes, capacity) to (present, evicted?). For each
/// sequence, `writes` has the rows of the past that are in use, those of the update that follow
/// them, and how many then drop off the front. `evicted` has the last S - 1 that dropped off, which
/// the step's first queries may still see. Other rows are zero, or in place stay as they are.
OpPtr make_append_to_cache();

/// For an AppendToCache, its input that has the writes. None for any other operator.
std::optional<std::size_t> writes_input(const Op& op);

/// Whether these writes move rows that were in a cache before.
bool moves_old_rows(std::span<const int64_t> writes);

}  // namespace ferrule::ops
