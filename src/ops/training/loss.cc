#include "ops/training/loss.h"

#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

/// (log probabilities [N, C, ...], labels [N, ...], weights [C]?).
class NegativeLogLikelihoodLoss final : public Op {
 public:
  explicit NegativeLogLikelihoodLoss(const Attributes& attributes)
      : ignored_(attributes.find<int64_t>("ignore_index")),
        reduction_(choice<Reduction>(
            attributes, "reduction",
            {{"mean", Reduction::Mean}, {"sum", Reduction::Sum}, {"none", Reduction::None}})) {}

  std::string_view name() const override { return "NegativeLogLikelihoodLoss"; }
  Arity arity() const override { return {2, 3}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "labels");
    return common_type(std::array{inputs[0], inputs[2]}, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    Dims shape = inputs[0]->dims();
    expect_shape(inputs[2], {shape[1]}, "weights");
    shape.erase(shape.begin() + 1);
    expect_shape(inputs[1], shape, "labels");
    outputs[0].shape = reduction_ == Reduction::None ? shape : Dims{};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const int64_t count = std::ssize(inputs[1]);
    const std::vector<double> weights = widen<double>(inputs[2]);
    std::vector<Totals> parts(ceil_divide(count, kChunk));
    share_chunks(workers, count, 8, [&](int64_t start, int64_t size) {
      std::array<double, kChunk> buffer;
      const std::span<double> losses(buffer.data(), size);
      parts[start / kChunk] = pick(inputs[0], inputs[1], weights, start, losses);
      if (reduction_ == Reduction::None) store<double>(losses, outputs[0], start);
    });
    if (reduction_ == Reduction::None) return;
    Totals all;
    for (const Totals& part : parts) all = {all.loss + part.loss, all.weight + part.weight};
    if (reduction_ == Reduction::Mean && count > 0) all.loss /= all.weight;
    store<double>({&all.loss, 1}, outputs[0]);
  }

 private:
  enum class Reduction : std::uint8_t { Mean, Sum, None };

  struct Totals {
    double loss = 0;
    double weight = 0;
  };

  /// Fills `losses` with those of a chunk of labels from `start` on.
  Totals pick(const Tensor& logs, const Tensor& all_labels, std::span<const double> weights,
              int64_t start, std::span<double> losses) const {
    std::array<int64_t, kChunk> labels;
    load<int64_t>(all_labels, {labels.data(), losses.size()}, start);
    const Lanes lanes(logs.shape(), 1);
    const float* floats = logs.type() == DataType::Float32 ? logs.data<float>().data() : nullptr;
    int64_t item = start / lanes.inner;
    int64_t place = start % lanes.inner;
    Totals totals;
    for (std::size_t i = 0; i < losses.size(); ++i, ++place) {
      if (place == lanes.inner) {
        place = 0;
        ++item;
      }
      const int64_t label = labels[i];
      losses[i] = 0;
      if (label == ignored_) continue;
      if (label < 0 || label >= lanes.length) {
        invalid("label {} is out of range for {} classes", label, lanes.length);
      }
      const int64_t at = (((item * lanes.length) + label) * lanes.inner) + place;
      if (floats == nullptr) load<double>(logs, losses.subspan(i, 1), at);
      const double weight = weights.empty() ? 1 : weights[label];
      losses[i] = -weight * (floats != nullptr ? floats[at] : losses[i]);
      totals = {totals.loss + losses[i], totals.weight + weight};
    }
    return totals;
  }

  std::optional<int64_t> ignored_;
  Reduction reduction_;
};

}  // namespace

OpPtr make_negative_log_likelihood_loss(const Attributes& attributes) {
  return std::make_shared<NegativeLogLikelihoodLoss>(attributes);
}

}  // namespace ferrule::ops
