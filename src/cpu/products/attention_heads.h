#pragma once

#include <array>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/products/matrix.h"
#include "cpu/simd/attention.h"
#include "ops/products/attention.h"

// What both ways of computing Attention share.
namespace ferrule::cpu {

/// The operands of one head.
struct Head {
  simd::Source queries;
  int64_t keys;  ///< Offsets, since these may be halves.
  int64_t values;
  simd::Source mask;
  simd::Sink out;
  ops::KeySpan span;
  simd::RunningSoftmax start = simd::kNoScores;  ///< With the sink, if there is one.
};

/// The heads of one call, in row-major order.
class Heads {
 public:
  /// Throws for a span that does not fit. No size may be zero.
  Heads(const Call& call, const ops::Attention::Settings& settings);

  Head operator[](int64_t index) const;

  /// How many heads in a row have the same keys, values and span.
  int64_t group() const;

  /// Some keys as [depth][count], and their values as [count][width]. Halves are widened into
  /// `scratch`, which has room for `scratch_to_widen`.
  simd::Left keys(const simd::Routines& simd, const Head& head, int64_t first, int64_t count,
                  float* scratch) const;
  simd::Left values(const simd::Routines& simd, const Head& head, int64_t first, int64_t count,
                    float* scratch) const;
  int64_t scratch_to_widen(int64_t count) const {
    return stored_ == DataType::Float32 ? 0 : count * std::max(depth, width);
  }

  /// The keys that some of a head's queries may see.
  std::pair<int64_t, int64_t> seen_by(const Head& head, int64_t query, int64_t queries) const {
    return settings.band.keys_seen(head.span, query, queries);
  }

  /// For `scores` that start at this query and this key.
  simd::ScoreBlock score_block(const Head& head, int64_t query, int64_t queries, int64_t key,
                               int64_t keys, simd::Sink scores,
                               simd::RunningSoftmax* running) const;

  /// Once a query has met all its keys: makes its result NaN if the softmax would be.
  void conclude(const Head& head, int64_t query, const simd::RunningSoftmax& running) const;

  const ops::Attention::Settings& settings;
  const int64_t query_count;
  const int64_t depth;
  const int64_t width;
  int64_t count = 1;
  int64_t longest = 0;  ///< Of the stretches of keys that one head's queries may see.

 private:
  const Operand& input(ops::Attention::Input which) const { return call_.inputs[which]; }
  int64_t offset_of(const Operand& operand, int64_t index) const;

  const Call& call_;
  DataType stored_;
};

/// For a few queries, which read keys and values where they lie. These are consecutive along one
/// of their last two axes.
void attend_few(Stream& stream, const Heads& heads);

void attend_many(Stream& stream, const Heads& heads, bool allows_shorts);

}  // namespace ferrule::cpu
