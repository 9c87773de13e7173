// Attention for a decoder's new token. The heads that share keys read them once, together. Long
// sequences are cut into parts by their length alone, so that few heads still keep all threads
// busy.
#include <algorithm>
#include <cmath>

#include "cpu/products/attention_heads.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kPartKeys = 256;
constexpr int64_t kMostGroupRows = 12;

class FewQueries {
 public:
  FewQueries(Stream& stream, const Heads& heads)
      : stream_(stream),
        simd_(stream.simd),
        heads_(heads),
        group_(heads.group()),
        parts_(std::max<int64_t>(ceil_divide(heads.longest, kPartKeys), 1)),
        stride_(heads.width + 2) {
    while (group_ * heads.query_count > kMostGroupRows || heads.group() % group_ != 0) --group_;
    rows_ = group_ * heads.query_count;
  }

  void run() {
    const int64_t tasks = heads_.count / group_ * parts_;
    partial_ = stream_.shared_scratch(checked_multiply(tasks, rows_ * stride_));
    const int64_t scratch =
        (rows_ * (heads_.depth + kPartKeys)) + heads_.scratch_to_widen(kPartKeys);
    const int64_t work = std::min(heads_.longest, kPartKeys) * (heads_.depth + heads_.width);
    const int64_t batches = std::min(tasks, stream_.tasks_for(tasks * work));
    stream_.for_each(batches, scratch, [&](int64_t index, float* memory) {
      const Stretch batch(tasks, batches, index);
      for (int64_t task = batch.begin; task < batch.end(); ++task) attend(task, memory);
    });
    stream_.for_stretches(heads_.count, heads_.query_count * parts_ * stride_,
                          [&](int64_t begin, int64_t end) {
                            for (int64_t index = begin; index < end; ++index) merge(index);
                          });
  }

 private:
  /// Each row has a query's result over one part, and then its RunningSoftmax.
  simd::Sink results_of(int64_t task) const {
    return {partial_ + (task * rows_ * stride_), stride_};
  }

  void attend(int64_t task, float* scratch) const {
    const int64_t first_head = task / parts_ * group_;
    const Head leader = heads_[first_head];
    const auto [begin, end] = heads_.seen_by(leader, 0, heads_.query_count);
    const int64_t parts = ceil_divide(end - begin, kPartKeys);
    if (task % parts_ >= parts) return;
    const Stretch part(end - begin, parts, task % parts_);
    const int64_t key = begin + part.begin;
    const int64_t keys = part.size;
    const simd::Sink queries{scratch, heads_.depth};
    const simd::Sink scores{queries[rows_], kPartKeys};
    float* const widened = scores[rows_];
    const int64_t length = heads_.query_count;
    std::array<Head, kMostGroupRows> group;
    for (int64_t i = 0; i < group_; ++i) {
      group[i] = i == 0 ? leader : heads_[first_head + i];
      for (int64_t query = 0; query < length; ++query)
        std::copy_n(group[i].queries[query], heads_.depth, queries[(i * length) + query]);
    }
    const simd::Left right = heads_.keys(simd_, leader, key, keys, widened);
    simd_.multiply_unpacked(
        {rows_, heads_.depth, keys, {queries.data, queries.stride}, right, scores});
    std::array<simd::RunningSoftmax, kMostGroupRows> running;
    running.fill(simd::kNoScores);
    for (int64_t i = 0; i < group_; ++i) {
      simd_.attention.weigh(heads_.score_block(group[i], 0, length, key, keys,
                                               scores.from(i * length), &running[i * length]));
    }
    const simd::Sink results = results_of(task);
    const simd::Left values = heads_.values(simd_, leader, key, keys, widened);
    simd_.multiply_unpacked(
        {rows_, keys, heads_.width, {scores.data, scores.stride}, values, results});
    for (int64_t row = 0; row < rows_; ++row) {
      results[row][heads_.width] = running[row].most;
      results[row][heads_.width + 1] = running[row].total;
    }
  }

  /// Weighs the parts of one head by their totals.
  void merge(int64_t index) const {
    const Head head = heads_[index];
    const auto [begin, end] = heads_.seen_by(head, 0, heads_.query_count);
    const int64_t parts = ceil_divide(end - begin, kPartKeys);
    const int64_t width = heads_.width;
    for (int64_t query = 0; query < heads_.query_count; ++query) {
      const simd::Sink results{
          results_of(index / group_ * parts_)[(index % group_ * heads_.query_count) + query],
          rows_ * stride_};
      float most = head.start.most;
      for (int64_t part = 0; part < parts; ++part) most = std::max(most, results[part][width]);
      const auto weight_of = [&](float own, float total) {
        return total == 0 || own == most ? total : total * std::exp(own - most);
      };
      float total = weight_of(head.start.most, head.start.total);
      for (int64_t part = 0; part < parts; ++part) {
        float* const own = results[part] + width;
        total += own[1] = weight_of(own[0], own[1]);
      }
      float* const out = head.out[query];
      std::fill_n(out, width, 0.0F);
      for (int64_t part = 0; part < parts; ++part) {
        const float share = total > 0 ? results[part][width + 1] / total : 0;
        for (int64_t i = 0; i < width; ++i) out[i] += share * results[part][i];
      }
      heads_.conclude(head, query, {most, total});
    }
  }

  Stream& stream_;
  const simd::Routines& simd_;
  const Heads& heads_;
  int64_t group_;
  int64_t rows_ = 0;
  int64_t parts_;
  int64_t stride_;
  float* partial_ = nullptr;
};

}  // namespace

void attend_few(Stream& stream, const Heads& heads) { FewQueries(stream, heads).run(); }

}  // namespace ferrule::cpu
