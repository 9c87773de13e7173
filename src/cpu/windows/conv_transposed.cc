// ConvTranspose, a stretch of an output row at a time: the input rows that reach it are multiplied
// by their taps' weights, and each output pixel then sums the products that fall on it. Where each
// channel is its own group, the sums take the input as it lies, and multiply on the way.
#include <algorithm>
#include <array>
#include <vector>

#include "base/format.h"
#include "cpu/simd/moves.h"
#include "cpu/windows/conv.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The taps along an axis of the Conv that this is the transpose of.
class TransposedTaps {
 public:
  explicit TransposedTaps(const ops::WindowAxis& axis) : axis_(axis) {
    for (int64_t k = 0; k < axis.kernel; ++k) {
      taps_.push_back({k * axis.dilation % axis.stride, k, k * axis.dilation / axis.stride});
    }
    std::ranges::stable_sort(taps_, {}, &Tap::phase);
  }

  /// Calls `visit(k, source)` for each tap that takes an input position to this output position.
  /// The source may lie outside the input.
  template <class Visit>
  void for_each(int64_t output, const Visit& visit) const {
    const int64_t source = floor_divide(output + axis_.pad_begin, axis_.stride);
    const int64_t phase = output + axis_.pad_begin - (source * axis_.stride);
    auto tap = std::ranges::lower_bound(taps_, phase, {}, &Tap::phase);
    for (; tap != taps_.end() && tap->phase == phase; ++tap) visit(tap->index, source - tap->shift);
  }

 private:
  struct Tap {
    int64_t phase;
    int64_t index;
    int64_t shift;
  };

  ops::WindowAxis axis_;
  std::vector<Tap> taps_;
};

/// Sums any number of terms, some at a time.
class TermSum {
 public:
  TermSum(const simd::Routines& simd, int64_t pixels, int64_t channels, const float* bias,
          simd::Sink out)
      : simd_(simd), pixels_(pixels), channels_(channels), start_{bias, 0}, out_(out) {}

  void add(const simd::Term& term) {
    if (count_ == terms_.size()) flush();
    terms_[count_++] = term;
  }

  void flush() {
    simd_.windows.sum_terms(pixels_, channels_, start_, std::span(terms_).first(count_), out_);
    start_ = {out_.data, out_.stride};
    count_ = 0;
  }

 private:
  const simd::Routines& simd_;
  int64_t pixels_;
  int64_t channels_;
  simd::Source start_;
  simd::Sink out_;
  std::array<simd::Term, 8> terms_;
  std::size_t count_ = 0;
};

class TransposedConv final : public PictureKernel {
 public:
  /// The packed weights are remembered under `source`, unless that is null.
  TransposedConv(const ops::ConvTranspose& op, const Shape& shape, const float* weights,
                 const float* bias, const Value* source, runtime::PackedWeights& packed,
                 const simd::Routines& simd)
      : op_(op),
        shape_(shape),
        is_depthwise_(shape[0] == op.groups && shape[1] == 1 && op.groups > 1),
        kernel_rows_(element_count(std::span(shape).subspan(2)) / shape.back()),
        matrix_{{simd, shape.back() * shape[1]}, shape[0] / op.groups},
        weights_(Floats::shared(
            packed, source, format("{} groups transposed", op.groups),
            op.groups * kernel_rows_ * (is_depthwise_ ? shape.back() : matrix_.size()),
            [&](float* out) { pack(simd, weights, out); })),
        bias_(Floats::padded(bias, op.groups * shape[1], op.groups * shape[1])) {}

  std::string_view name() const override {
    return is_depthwise_ ? "conv transposed depthwise" : "conv transposed";
  }
  bool has_packed(std::size_t input) const override { return input > 0; }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.inputs[0].shape)) *
           static_cast<double>(kernel_rows_ * matrix_.panels.columns());
  }

 private:
  /// From [input][output][row][x], each group's row becomes a matrix of [input][x][output].
  /// Depthwise weights become [row][x][channel].
  void pack(const simd::Routines& simd, const float* weights, float* out) const {
    if (is_depthwise_) {
      const int64_t count = kernel_rows_ * shape_.back();
      return simd.moves.transpose(op_.groups, count, {weights, count}, {out, op_.groups});
    }
    const Strided taps = Strided::dense({shape_[0], shape_[1], kernel_rows_, shape_.back()});
    const Floats matrix(matrix_.depth * matrix_.panels.columns());
    for (int64_t index = 0; index < op_.groups * kernel_rows_; ++index) {
      const Strided row = taps.sliced(0, index / kernel_rows_ * matrix_.depth, matrix_.depth)
                              .sliced(2, index % kernel_rows_, 1)
                              .permuted({2, 0, 3, 1});
      copy_strided(sizeof(float), weights, row, matrix.data(), Strided::dense(row.shape));
      const PackedMatrix packed{matrix_.panels, matrix_.depth, out + (index * matrix_.size())};
      for (int64_t panel = 0; panel < matrix_.panels.count(); ++panel) {
        pack_panel(simd, {matrix.data(), matrix_.panels.columns()}, packed, panel);
      }
    }
  }

  /// One run's sizes. The `input` of an axis is the size of this operator's output.
  struct Geometry {
    explicit Geometry(const std::array<ops::WindowAxis, 3>& axes)
        : deep(axes[0]),
          down(axes[1]),
          across(axes[2]),
          z_taps(deep),
          y_taps(down),
          x_taps(across) {}

    /// Calls `visit(kernel_row, z, y)` for each row of the input that reaches a row of the output.
    template <class Visit>
    void for_rows(int64_t out_z, int64_t out_y, const Visit& visit) const {
      z_taps.for_each(out_z, [&](int64_t kz, int64_t z) {
        if (z < 0 || z >= deep.output) return;
        y_taps.for_each(out_y, [&](int64_t ky, int64_t y) {
          if (y >= 0 && y < down.output) visit((kz * down.kernel) + ky, z, y);
        });
      });
    }

    int64_t reach() const { return (across.kernel - 1) * across.dilation; }

    ops::WindowAxis deep;
    ops::WindowAxis down;
    ops::WindowAxis across;
    TransposedTaps z_taps;
    TransposedTaps y_taps;
    TransposedTaps x_taps;
  };

  /// Some pixels of one row of one group's outputs.
  struct Task {
    int64_t item;
    int64_t group;
    int64_t z;
    int64_t y;
    Stretch pixels;
  };

  /// `products` has a row for each input row that reaches the task: [input pixel][x][output].
  void run_task(const simd::Routines& simd, const Call& call, const Geometry& geometry,
                const Task& task, simd::Sink products) const {
    const ops::WindowAxis& across = geometry.across;
    const Stretch& pixels = task.pixels;
    const int64_t columns = matrix_.panels.columns();
    const int64_t first = std::max<int64_t>(
        ceil_divide(pixels.begin + across.pad_begin - geometry.reach(), across.stride), 0);
    const int64_t end = std::min(
        floor_divide(pixels.end() - 1 + across.pad_begin, across.stride) + 1, across.output);
    const auto inputs = [&](int64_t z, int64_t y) {
      const auto in = picture<const float>(call.inputs[0], task.item, z);
      return simd::Source{in.at(y, first) + (task.group * matrix_.depth), in.pixel_stride};
    };
    int64_t layers = 0;
    if (!is_depthwise_ && first < end) {
      geometry.for_rows(task.z, task.y, [&](int64_t row, int64_t z, int64_t y) {
        const simd::Source in = inputs(z, y);
        const int64_t index = (task.group * kernel_rows_) + row;
        multiply(simd, end - first, {in.data, in.stride},
                 matrix_.at(weights_.data() + (index * matrix_.size())), matrix_.panels.all(),
                 {{}, {products[layers++], columns}});
      });
    }

    // Pixels that lie a stride apart have the same taps, which read neighbouring inputs.
    const int64_t channels = is_depthwise_ ? op_.groups : shape_[1];
    const auto out = picture<float>(call.outputs[0], task.item, task.z);
    for (int64_t x = pixels.begin; x < std::min(pixels.begin + across.stride, pixels.end()); ++x) {
      const int64_t count = ceil_divide(pixels.end() - x, across.stride);
      TermSum sum(simd, count, channels, bias_.data() + (task.group * channels),
                  {out.at(task.y, x) + (task.group * channels),
                   count > 1 ? across.stride * out.pixel_stride : 0});
      geometry.x_taps.for_each(x, [&](int64_t kx, int64_t source) {
        const int64_t from = std::max<int64_t>(-source, 0);
        const int64_t to = std::min(across.output - source, count);
        if (from >= to) return;
        const int64_t skipped = source + from - first;
        for (int64_t layer = 0; layer < layers; ++layer) {
          sum.add({simd::Source{products[layer], columns}.from(skipped, kx * channels), nullptr,
                   from, to});
        }
        if (!is_depthwise_) return;
        geometry.for_rows(task.z, task.y, [&](int64_t row, int64_t z, int64_t y) {
          const float* const weights = weights_.data() + (((row * across.kernel) + kx) * channels);
          sum.add({inputs(z, y).from(skipped), weights, from, to});
        });
      });
      sum.flush();
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Geometry geometry(three_axes(op_.axes(call.inputs[0].shape, shape_)));
    const ops::WindowAxis& across = geometry.across;
    const int64_t groups = is_depthwise_ ? 1 : op_.groups;
    const int64_t height = geometry.down.input;
    const int64_t slices = geometry.deep.input;
    const int64_t parts = ceil_divide(ceil_divide(across.input, across.stride), 4 * kWholeTiles);
    const int64_t most_inputs = std::min(
        ((ceil_divide(across.input, parts) + geometry.reach()) / across.stride) + 1, across.output);
    const int64_t layer_size =
        is_depthwise_ ? 0 : round_up(checked_multiply(most_inputs, matrix_.panels.columns()), 16);

    // Neighbouring rows go to one thread, since they share their inputs.
    const int64_t count = call.outputs[0].shape[0] * slices * height * parts * groups;
    const int64_t batches = std::min<int64_t>(count, int64_t{8} * stream.threads());
    stream.for_each(batches, checked_multiply(kernel_rows_, layer_size),
                    [&](int64_t batch, float* scratch) {
                      const Stretch tasks(count, batches, batch);
                      for (int64_t index = tasks.begin; index < tasks.end(); ++index) {
                        const int64_t row = index / groups / parts;
                        run_task(stream.simd, call, geometry,
                                 {row / height / slices,
                                  index % groups,
                                  row / height % slices,
                                  row % height,
                                  {across.input, parts, index / groups % parts}},
                                 {scratch, layer_size});
                      }
                    });
  }

  ops::ConvTranspose op_;
  Shape shape_;
  bool is_depthwise_;
  int64_t kernel_rows_;  // Those of all its slices.
  PackedMatrix matrix_;  // The sizes of each kernel row's.
  Floats weights_;
  Floats bias_;
};

/// One whose weights or bias are computed, and so are packed in each run.
class ComputedTransposedConv final : public PictureKernel {
 public:
  explicit ComputedTransposedConv(ops::ConvTranspose op) : op_(std::move(op)) {}

  std::string_view name() const override { return "conv transposed, packed in the run"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& weights = call.inputs[1];
    const Operand& bias = call.inputs[2];
    if (element_count(weights.shape) == 0) return runtime::run_plain(op_, call, stream);
    runtime::PackedWeights packed;
    TransposedConv(op_, weights.shape, weights.first<float>(), bias ? bias.first<float>() : nullptr,
                   nullptr, packed, stream.simd)
        .run(call, stream);
  }

  ops::ConvTranspose op_;
};

}  // namespace

KernelPtr lower_transposed_conv(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ops::ConvTranspose>();
  if (op == nullptr || !is_picture_or_volume(*node.inputs[1])) return nullptr;
  if (!has_constant_weights(node)) return std::make_unique<ComputedTransposedConv>(*op);
  const Value* const weights = node.inputs[1];
  return std::make_unique<TransposedConv>(*op, weights->data.shape(), constant_floats(weights),
                                          constant_floats(node.inputs[2]), weights, lowering.packed,
                                          lowering.stream.simd);
}

}  // namespace ferrule::cpu
