// The softmax of attention, a block of keys at a time.
#include "cpu/simd/attention.h"

#include <algorithm>
#include <cmath>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector with_first(Vector x, int64_t count, Vector others) {
  return count >= kLanes ? x : hn::IfThenElse(hn::FirstN(Floats(), count), x, others);
}

HWY_INLINE void scale_row(float* row, int64_t length, float factor) {
  for_vectors(length, [&](int64_t i, int64_t n)
                          HWY_ATTR { store(load(row + i, n) * splat(factor), row + i, n); });
}

/// The keys that one row sees.
template <bool kBanded>
struct Seen {
  HWY_INLINE Seen(const ScoreBlock& block, int64_t row)
      : begin(!kBanded ? 0 : std::clamp<int64_t>(block.begin + row, 0, block.keys)),
        count(!kBanded ? block.keys
                       : std::clamp<int64_t>(block.end + row, begin, block.keys) - begin),
        scores(block.scores[row] + begin),
        mask(block.mask.from(row, begin).data) {}

  template <bool kMasked>
  HWY_INLINE Vector score(Vector scale, int64_t i, int64_t n) const {
    const Vector scaled = load(scores + i, n) * scale;
    return kMasked ? scaled + load(mask + i, n) : scaled;
  }

  int64_t begin;
  int64_t count;
  float* scores;
  const float* mask;
};

/// A few rows go through each stage together, so that one's work fills another's latency.
template <bool kMasked, bool kBanded>
HWY_FLATTEN void weigh_rows(const ScoreBlock job) {
  constexpr int64_t kTogether = 8;
  constexpr float kLifted = 1 << kLift;
  const Vector scale = splat(job.scale);
  for (int64_t top = 0; top < job.rows; top += kTogether) {
    const int64_t count = std::min(kTogether, job.rows - top);
    RunningSoftmax* const running = job.running + top;
    Vector mosts[kTogether];
    float kept[kTogether];
    float sums[kTogether];
    // A NaN need not win here: it makes the total NaN.
    for (int64_t r = 0; r < count; ++r) {
      const Seen<kBanded> seen(job, top + r);
      Vector most = splat(running[r].most);
      for_vectors(seen.count, [&](int64_t i, int64_t n) HWY_ATTR {
        most = hn::Max(with_first(seen.template score<kMasked>(scale, i, n), n, most), most);
      });
      mosts[r] = hn::MaxOfLanes(Floats(), most);
    }
    for (int64_t r = 0; r < count; ++r) {
      const Seen<kBanded> seen(job, top + r);
      const Vector base = hn::IfThenZeroElse(hn::Eq(mosts[r], splat(-kInfinity)), mosts[r]);
      Vector sum = zeros();
      for_vectors(seen.count, [&](int64_t i, int64_t n) HWY_ATTR {
        const Vector powers = lifted_exp(seen.template score<kMasked>(scale, i, n) - base);
        store(powers, seen.scores + i, n);
        sum += with_first(powers, n, zeros());
      });
      sums[r] = hn::ReduceSum(Floats(), sum);
      const float before = running[r].total;
      kept[r] = before == 0 ? 0 : before * hn::GetLane(exp(splat(running[r].most) - base));
    }
    for (int64_t r = 0; r < count; ++r) {
      const Seen<kBanded> seen(job, top + r);
      const float total = kept[r] + (sums[r] / kLifted);
      running[r] = {hn::GetLane(mosts[r]), total};
      const bool counts = total > 0;
      const float share = counts ? 1 / total : 0;
      float* const row = job.scores[top + r];
      const int64_t live = counts ? seen.count : 0;
      scale_row(seen.scores, live, share / kLifted);
      if (live < job.keys) {
        std::fill(row, seen.scores, 0.0F);
        std::fill(seen.scores + live, row + job.keys, 0.0F);
      }
      if (job.width > 0)
        scale_row(job.contributed[top + r], job.width, counts ? kept[r] * share : 0);
    }
  }
}

HWY_FLATTEN void cap_scores(const ScoreBlock job) {
  for (int64_t r = 0; r < job.rows; ++r) {
    const Seen<true> seen(job, r);
    for_vectors(seen.count, [&](int64_t i, int64_t n) HWY_ATTR {
      store(tanh(seen.score<false>(splat(job.scale), i, n) / splat(job.cap)), seen.scores + i, n);
    });
  }
}

void weigh(const ScoreBlock& block) {
  ScoreBlock job = block;
  if (job.cap > 0) {
    cap_scores(job);
    job.scale = job.cap;
  }
  const bool is_masked = job.mask.data != nullptr;
  if (job.begin + job.rows > 1 || job.end < job.keys)
    return is_masked ? weigh_rows<true, true>(job) : weigh_rows<false, true>(job);
  is_masked ? weigh_rows<true, false>(job) : weigh_rows<false, false>(job);
}

void widen(int64_t rows, int64_t columns, Rows<const std::uint16_t> in, bool is_float16, Sink out) {
  const hn::Rebind<std::uint16_t, Floats> bits;
  for (int64_t r = 0; r < rows; ++r) {
    for_vectors(columns, [&](int64_t c, int64_t n) HWY_ATTR {
      const auto x = n == kLanes ? hn::LoadU(bits, in[r] + c) : hn::LoadN(bits, in[r] + c, n);
      store(is_float16
                ? hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), x))
                : as_floats(hn::ShiftLeft<16>(hn::PromoteTo(Int32s(), x))),
            out[r] + c, n);
    });
  }
}

}  // namespace

const AttentionRoutines& attention_routines() {
  static constexpr AttentionRoutines kTable{.weigh = weigh, .widen = widen};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
