// The linear classifiers and regressors of ai.onnx.ml. They sum in float64, as they were trained.
#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/reductions.h"
#include "ops/loops.h"
#include "ops/ml/linear.h"
#include "ops/ml/predictor.h"
#include "ops/movement/copies.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class LinearModelKernel final : public Kernel {
 public:
  LinearModelKernel(OpPtr op, const ops::LinearTerms& terms)
      : op_(std::move(op)), model_(static_cast<const ops::Predictor&>(*op_)), terms_(terms) {}

  std::string_view name() const override { return "linear model"; }

 private:
  /// Scores are kept as [score][kRows], so that each row has a lane.
  static constexpr int64_t kRows = 64;

  /// The first of each row's highest scores.
  static void choose(const float* scores, int64_t width, int64_t rows, int64_t* classes) {
    for (int64_t row = 0; row < rows; ++row) {
      float highest = scores[row];
      int64_t best = 0;
      for (int64_t i = 1; i < width; ++i) {
        const float score = scores[(i * kRows) + row];
        best += (i - best) * static_cast<int64_t>(score > highest);
        highest = std::max(highest, score);
      }
      classes[row] = best;
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const simd::Routines& simd = stream.simd;
    const int64_t rows = call.outputs[0].shape[0];
    const int64_t width = std::ssize(terms_.intercepts);
    const int64_t features = std::ssize(terms_.weights) / width;
    const bool classifies = static_cast<bool>(model_.labels());
    std::vector<int64_t> classes(classifies ? rows : 0);
    const auto predict = [&](int64_t top, double* wide, float* scores) {
      const int64_t count = std::min(kRows, rows - top);
      const simd::Source x{call.inputs[0].first<float>() + (top * features), features};
      const auto narrow = [&] {
        for (int64_t i = 0; i < width * kRows; i += kRows)
          simd.reductions.narrow(count, wide + i, 1, false, scores + i);
      };
      simd.reductions.weigh_rows(count, features, x, terms_.intercepts, terms_.weights.data(),
                                 {wide, kRows});
      narrow();
      if (classifies) choose(scores, width, count, &classes[top]);
      if (classifies && call.outputs.size() == 1) return;
      if (model_.transform() == ops::PostTransform::Softmax) {
        const simd::Lines lines{
            DataType::Float64, count, width, true, reinterpret_cast<std::byte*>(wide), kRows};
        simd.reductions.rescale(simd::Rescale::Softmax, lines, lines);
        narrow();
      } else if (model_.transform() == ops::PostTransform::Logistic) {
        simd.elementwise.apply_epilogue(width, count, {scores, kRows}, {{Function::Sigmoid}},
                                        {scores, kRows});
      }
      simd.moves.transpose(width, count, {scores, kRows},
                           {call.outputs.back().first<float>() + (top * width), width});
    };
    const int64_t blocks = ceil_divide(rows, kRows);
    const int64_t tasks = std::min(blocks, stream.tasks_for(rows * width * (8 + (features / 2))));
    stream.for_each(tasks, 3 * width * kRows, [&](int64_t task, float* scratch) {
      const Stretch some(blocks, tasks, task);
      for (int64_t block = some.begin; block < some.end(); ++block)
        predict(block * kRows, reinterpret_cast<double*>(scratch), scratch + (2 * width * kRows));
    });
    if (!classifies) return;
    Tensor labels = runtime::to_tensor(call.outputs[0]);
    ops::take(model_.labels(), 0, classes, labels);
  }

  OpPtr op_;
  const ops::Predictor& model_;
  ops::LinearTerms terms_;
};

}  // namespace

KernelPtr lower_linear_model(const Node& node, const Lowering& /*lowering*/) {
  const std::optional<ops::LinearTerms> terms = ops::linear_terms(*node.op);
  if (!terms || node.as<ops::Predictor>()->transform() > ops::PostTransform::Logistic)
    return nullptr;
  return std::make_unique<LinearModelKernel>(node.op, *terms);
}

}  // namespace ferrule::cpu
