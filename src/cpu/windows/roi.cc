// RoiAlign and MaxRoiPool: each bin of a box combines the pixels of some rows and columns.
#include "ops/windows/roi.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/windows/point_sampler.h"
#include "ops/elements.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// It reads the pictures as they lie, and writes each box's channels one after another.
class RoiKernel : public Kernel {
 public:
  RoiKernel(OpPtr op, simd::Combiner combiner) : op_(std::move(op)), combiner_(combiner) {}

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 ? std::nullopt : Kernel::needs_copy(input, view);
  }

 protected:
  template <class T>
  const T& op() const {
    return static_cast<const T&>(*op_);
  }

 private:
  /// Writes the bins of a box to `out`. The sampler has not been started. False if a bin has too
  /// many taps for a table.
  virtual bool pool_box(const Call& call, const Operand& x, int64_t box, PointSampler& sampler,
                        float* out) const = 0;

  void compute(const Call& call, Stream& stream) const final {
    if (element_count(call.inputs[0].shape) == 0) return runtime::run_plain(*op_, call, stream);
    constexpr int64_t kUsualTaps = 9;
    const Operand& y = call.outputs[0];
    const int64_t bins = y.shape[2] * y.shape[3];
    const Operand x =
        for_sampling(stream, call.inputs[0], static_cast<double>(y.shape[0] * bins) * kUsualTaps);
    std::atomic<bool> fits = true;
    stream.workers().share(
        y.shape[0], bins * 4 * (8 + y.shape[1]), [&](int64_t begin, int64_t end) {
          PointSampler sampler(stream.simd, combiner_, x, 1, bins);
          for (int64_t box = begin; box < end && fits; ++box) {
            if (!pool_box(call, x, box, sampler, y.first<float>() + (box * y.shape[1] * bins)))
              fits = false;
          }
        });
    if (!fits) runtime::run_plain(*op_, call, stream);
  }

  OpPtr op_;
  simd::Combiner combiner_;
};

class RoiAlignKernel final : public RoiKernel {
 public:
  using RoiKernel::RoiKernel;

  std::string_view name() const override { return "roi align"; }

 private:
  using Bin = ops::RoiAlign::Bin;
  using Tap = ops::RoiAlign::Tap;

  /// Neighbouring samples share pixels. A weight of zero stays apart: on an infinity it gives NaN.
  static void merge_taps(Bin& bin) {
    constexpr int64_t kRecent = 4;
    auto end = bin.taps.begin();
    for (const Tap tap : bin.taps) {
      const auto same = std::find_if(
          end - std::min<int64_t>(kRecent, end - bin.taps.begin()), end, [&](const Tap& kept) {
            return kept.index == tap.index && (kept.weight == 0) == (tap.weight == 0);
          });
      if (same != end) {
        same->weight += tap.weight;
      } else {
        *end++ = tap;
      }
    }
    bin.taps.erase(end, bin.taps.end());
  }

  /// Samples outside the picture count as zeros, which a maximum has not seen yet.
  static void count_outside(const std::vector<Bin>& rows, const std::vector<Bin>& columns,
                            int64_t channels, float* out) {
    const int64_t bins = std::ssize(rows) * std::ssize(columns);
    for (const Bin& row : rows) {
      for (const Bin& column : columns) {
        const bool is_inside = row.is_inside() && column.is_inside();
        for (int64_t c = 0; !is_inside && c < channels; ++c)
          out[c * bins] = ops::larger(0.0F, out[c * bins]);
        ++out;
      }
    }
  }

  bool pool_box(const Call& call, const Operand& x, int64_t box, PointSampler& sampler,
                float* out) const override {
    const auto& align = op<ops::RoiAlign>();
    const Operand& pictures = call.inputs[2];
    const int64_t picture = pictures.type == DataType::Int64 ? pictures.first<int64_t>()[box]
                                                             : pictures.first<std::int32_t>()[box];
    sampler.start(ops::picture_index(static_cast<double>(picture), x.shape[0]), out);
    const float* const corners = call.inputs[1].first<float>() + (4 * box);
    std::vector<Bin> rows = align.bins(corners[1], corners[3], align.height, x.shape[2]);
    std::vector<Bin> columns = align.bins(corners[0], corners[2], align.width, x.shape[3]);
    if (!align.takes_max) {
      std::ranges::for_each(rows, merge_taps);
      std::ranges::for_each(columns, merge_taps);
    }
    const int64_t row_stride = x.strides[2];
    const int64_t pixel_stride = x.strides[3];
    for (const Bin& row : rows) {
      for (const Bin& column : columns) {
        if (std::ssize(row.taps) * std::ssize(column.taps) > kMostTapsOfOutput) return false;
        const double samples = row.samples * column.samples;
        if (std::isnan(samples)) sampler.add(0, static_cast<float>(samples));
        const double share = align.takes_max ? 1 : 1 / std::max(samples, 1.0);
        for (const Tap& i : row.taps) {
          for (const Tap& j : column.taps) {
            sampler.add((i.index * row_stride) + (j.index * pixel_stride),
                        static_cast<float>(share * i.weight * j.weight));
          }
        }
        sampler.end_point();
      }
    }
    sampler.flush();
    if (align.takes_max) count_outside(rows, columns, x.shape[1], out);
    return true;
  }
};

class MaxRoiPoolKernel final : public RoiKernel {
 public:
  using RoiKernel::RoiKernel;

  std::string_view name() const override { return "max roi pool"; }

 private:
  bool pool_box(const Call& call, const Operand& x, int64_t box, PointSampler& sampler,
                float* out) const override {
    const auto& pool = op<ops::MaxRoiPool>();
    const float* const roi = call.inputs[1].first<float>() + (5 * box);
    sampler.start(ops::picture_index(roi[0], x.shape[0]), out);
    const auto rows = pool.bins(roi[2], roi[4], pool.pooled[0], x.shape[2]);
    const auto columns = pool.bins(roi[1], roi[3], pool.pooled[1], x.shape[3]);
    for (const auto& [top, bottom] : rows) {
      for (const auto& [left, right] : columns) {
        if ((bottom - top) * (right - left) > kMostTapsOfOutput) return false;
        for (int64_t i = top; i < bottom; ++i) {
          for (int64_t j = left; j < right; ++j)
            sampler.add((i * x.strides[2]) + (j * x.strides[3]), 1);
        }
        sampler.end_point();
      }
    }
    sampler.flush();
    return true;
  }
};

}  // namespace

KernelPtr lower_roi(const Node& node, const Lowering& /*lowering*/) {
  if (node.as<ops::MaxRoiPool>() != nullptr)
    return std::make_unique<MaxRoiPoolKernel>(node.op, simd::Combiner::Max);
  const auto* align = node.as<ops::RoiAlign>();
  if (align == nullptr) return nullptr;
  return std::make_unique<RoiAlignKernel>(
      node.op, align->takes_max ? simd::Combiner::WeightedMax : simd::Combiner::Sum);
}

}  // namespace ferrule::cpu
