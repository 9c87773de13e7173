// MaxPool and AveragePool, a pixel's channels at a time.
#include "ops/windows/pool.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "cpu/simd/reductions.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/pictures.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// Larger windows are left to the plain kernel.
constexpr int64_t kMaxTaps = 1024;

/// The positions that one output's window covers along an axis.
struct Reach {
  Reach(const ops::WindowAxis& axis, int64_t output) {
    const int64_t start = (output * axis.stride) - axis.pad_begin;
    for (int64_t k = 0, at = start; k < axis.kernel; ++k, at += axis.dilation) {
      if (at >= 0 && at < axis.input && inside++ == 0) first = at;
      if (at < axis.input + axis.pad_end) ++padded;
    }
  }

  int64_t first = 0;
  int64_t inside = 0;
  int64_t padded = 0;  ///< Those inside, and those on the padding.
};

std::vector<Reach> reaches(const ops::WindowAxis& axis) {
  std::vector<Reach> all;
  all.reserve(axis.output);
  for (int64_t output = 0; output < axis.output; ++output) all.emplace_back(axis, output);
  return all;
}

class PoolKernel final : public PictureKernel {
 public:
  explicit PoolKernel(OpPtr op)
      : op_(std::move(op)), average_(dynamic_cast<const ops::AveragePool*>(op_.get())) {}

  std::string_view name() const override {
    return average_ != nullptr ? "average pool" : "max pool";
  }

 private:
  struct Job {
    ops::WindowAxis down;
    ops::WindowAxis across;
    std::vector<Reach> rows;
    std::vector<Reach> columns;
  };
  using Taps = std::array<const float*, kMaxTaps>;

  /// Along one axis, the positions that an average counts.
  int64_t counted(const Reach& reach) const {
    return average_->count_include_pad ? reach.padded : reach.inside;
  }

  void pool_pixels(const simd::Routines& simd, const Job& job, const Reach& row,
                   const simd::Picture<const float>& in, simd::Sink out) const {
    Taps taps;
    for (const Reach& column : job.columns) {
      std::size_t count = 0;
      for (int64_t i = 0; i < row.inside; ++i) {
        for (int64_t j = 0; j < column.inside; ++j) {
          taps[count++] =
              in.at(row.first + (i * job.down.dilation), column.first + (j * job.across.dilation));
        }
      }
      average_ != nullptr
          ? simd.reductions.average({taps.data(), count}, counted(row) * counted(column),
                                    in.channels, out.data)
          : simd.windows.maximum({taps.data(), count}, in.channels, out.data);
      out = out.from(1);
    }
  }

  /// For channels too few to fill a vector: whole rows are folded downwards, and then across.
  /// `scratch` holds two rows of `padded_width` pixels, or one in float64.
  void pool_row(const simd::Routines& simd, const Job& job, const Reach& row,
                const simd::Picture<const float>& in, simd::Sink out, int64_t padded_width,
                float* scratch) const {
    const ops::WindowAxis& across = job.across;
    Taps taps;
    for (int64_t i = 0; i < row.inside; ++i)
      taps[i] = in.at(row.first + (i * job.down.dilation), 0);
    const auto rows = std::span(taps).first(row.inside);
    if (average_ != nullptr) {
      auto* const sums = reinterpret_cast<double*>(scratch);
      simd.reductions.sum_widely(rows, in.width * in.channels, sums);
      average_across(job, counted(row), in.channels, sums, out);
      return;
    }
    float* folded = scratch + (padded_width * in.channels);
    std::fill(scratch, folded, -std::numeric_limits<float>::infinity());
    simd.windows.maximum(rows, in.width * in.channels, scratch + (across.pad_begin * in.channels));
    for (int64_t k = 0; k < across.kernel; ++k)
      taps[k] = scratch + (k * across.dilation * in.channels);
    simd.windows.maximum(std::span(taps).first(across.kernel),
                         (((across.output - 1) * across.stride) + 1) * in.channels, folded);
    for (int64_t x = 0; x < across.output; ++x) {
      for (int64_t c = 0; c < in.channels; ++c)
        out[x][c] = folded[(x * across.stride * in.channels) + c];
    }
  }

  void average_across(const Job& job, int64_t rows, int64_t channels, const double* sums,
                      simd::Sink out) const {
    const int64_t step = job.across.dilation * channels;
    for (const Reach& column : job.columns) {
      const double share = 1 / static_cast<double>(rows * counted(column));
      for (int64_t c = 0; c < channels; ++c) {
        const double* first = sums + (column.first * channels) + c;
        double sum = 0;
        for (int64_t k = 0; k < column.inside; ++k) sum += first[k * step];
        out.data[c] = static_cast<float>(sum * share);
      }
      out = out.from(1);
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const auto axes = two_axes(static_cast<const ops::Pool&>(*op_).axes(x.shape));
    const Job job{axes[0], axes[1], reaches(axes[0]), reaches(axes[1])};
    const auto misses = [](const Reach& reach) { return reach.inside == 0; };
    if (std::ranges::any_of(job.rows, misses) || std::ranges::any_of(job.columns, misses)) {
      runtime::run_plain(*op_, call, stream);
      return;
    }
    const int64_t channels = x.shape[1];
    const int64_t reach = job.across.dilation * (job.across.kernel - 1);
    const bool by_rows = channels < 8 && x.strides.back() == channels && reach < kMaxTaps &&
                         job.across.pad_begin <= reach && job.across.stride <= 8;
    const int64_t padded_width =
        by_rows ? round_up(x.shape.back() + (2 * reach), stream.simd.lanes) : 0;
    const int64_t height = job.down.output;
    const int64_t lines = x.shape[0] * height;
    const int64_t tasks =
        std::min(lines, stream.tasks_for(lines * job.across.output * channels * job.across.kernel));
    stream.for_each(tasks, 2 * padded_width * channels, [&](int64_t task, float* scratch) {
      const Stretch stretch(lines, tasks, task);
      for (int64_t line = stretch.begin; line < stretch.end(); ++line) {
        const auto in = picture<const float>(x, line / height);
        const auto out = picture<float>(call.outputs[0], line / height);
        const Reach& row = job.rows[line % height];
        const simd::Sink pixels{out.at(line % height, 0), out.pixel_stride};
        by_rows ? pool_row(stream.simd, job, row, in, pixels, padded_width, scratch)
                : pool_pixels(stream.simd, job, row, in, pixels);
      }
    });
  }

  OpPtr op_;
  const ops::AveragePool* average_;  // Null for a MaxPool.
};

}  // namespace

KernelPtr lower_pool(const Node& node, const Lowering& /*lowering*/) {
  const bool is_known =
      node.as<ops::MaxPool>() != nullptr || node.as<ops::AveragePool>() != nullptr;
  if (!is_known || node.outputs.size() > 1) return nullptr;
  const Shape& kernel = node.as<ops::Pool>()->window.kernel_shape;
  if (kernel.empty() || kernel.size() > 2 || element_count(kernel) > kMaxTaps) return nullptr;
  return std::make_unique<PoolKernel>(node.op);
}

}  // namespace ferrule::cpu
