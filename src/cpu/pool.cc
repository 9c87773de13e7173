// MaxPool and AveragePool, a pixel's channels at a time.
#include "ops/pool.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/pictures.h"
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
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const auto axes = two_axes(static_cast<const ops::Pool&>(*op_).axes(x.shape));
    const std::vector<Reach> rows = reaches(axes[0]);
    const std::vector<Reach> columns = reaches(axes[1]);
    const auto misses = [](const Reach& reach) { return reach.inside == 0; };
    if (std::ranges::any_of(rows, misses) || std::ranges::any_of(columns, misses)) {
      runtime::run_plain(*op_, call);
      return;
    }
    const int64_t height = axes[0].output;
    const int64_t work_per_row = axes[1].output * x.shape[1] * axes[1].kernel;
    stream.for_stretches(x.shape[0] * height, work_per_row, [&](int64_t begin, int64_t end) {
      std::array<const float*, kMaxTaps> taps;
      std::array<float, kMaxTaps> shares;
      for (int64_t index = begin; index < end; ++index) {
        const auto in = picture<const float>(x, index / height);
        const auto out = picture<float>(call.outputs[0], index / height);
        const Reach& row = rows[index % height];
        float* to = out.at(index % height, 0);
        for (const Reach& column : columns) {
          std::size_t count = 0;
          for (int64_t i = 0; i < row.inside; ++i) {
            for (int64_t j = 0; j < column.inside; ++j) {
              taps[count++] =
                  in.at(row.first + (i * axes[0].dilation), column.first + (j * axes[1].dilation));
            }
          }
          if (average_ == nullptr) {
            stream.simd.maximum({taps.data(), count}, in.channels, to);
          } else {
            const int64_t divisor = average_->count_include_pad ? row.padded * column.padded
                                                                : row.inside * column.inside;
            std::fill_n(shares.begin(), count, 1 / static_cast<float>(divisor));
            stream.simd.blend({taps.data(), count}, shares.data(), in.channels, to);
          }
          to += out.pixel_stride;
        }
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
  if (!is_known || node.outputs.size() > 1 || !is_picture(*node.inputs[0]) ||
      element_count(node.as<ops::Pool>()->window.kernel_shape) > kMaxTaps) {
    return nullptr;
  }
  return std::make_unique<PoolKernel>(node.op);
}

}  // namespace ferrule::cpu
