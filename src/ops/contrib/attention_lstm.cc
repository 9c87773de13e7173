#include <algorithm>

#include "graph/evaluate.h"
#include "ops/contrib/contrib.h"
#include "ops/elements.h"
#include "ops/products/recurrent.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// `x matrix`, for a matrix with a row for each element of x.
std::vector<float> row_times(std::span<const float> x, std::span<const float> matrix,
                             int64_t columns) {
  std::vector<float> y(columns);
  for (const float factor : x) {
    for (int64_t j = 0; j < columns; ++j) y[j] += factor * matrix[j];
    matrix = matrix.subspan(columns);
  }
  return y;
}

/// Part `index` of a tensor along its first axis.
std::span<const float> slab_of(const Tensor& tensor, int64_t index) {
  const int64_t size = std::ssize(tensor) / tensor.shape()[0];
  return tensor.data<float>().subspan(index * size, size);
}

class AttentionLstm final : public Op {
 public:
  explicit AttentionLstm(const Attributes& attributes)
      : lstm_(std::static_pointer_cast<const Recurrent>(make_lstm(attributes))) {
    if (lstm_->batch_first) unsupported("attribute \"layout\" is not supported");
  }

  std::string_view name() const override { return "com.microsoft.AttnLSTM"; }
  Arity arity() const override { return {3, 14, 3}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    for (const std::size_t i : {kQuery, kKeys, kScore, kMemory}) {
      if (inputs[i] == DataType::Undefined) invalid("input {} is missing", i);
    }
    expect_type(inputs[kMemoryLengths], Types::Index, "memory_seq_lens");
    const DataType type =
        common_type(std::array{lstm_->output_type(inputs.first(8), index), inputs[kQuery],
                               inputs[kKeys], inputs[kScore], inputs[kMemory], inputs[kLayer]},
                    Types::Float);
    if (type != DataType::Float32) invalid("expected float32, got {}", describe(type));
    return type;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Dim open = Dim::unknown();
    const int64_t ways = lstm_->directions();
    expect_rank(inputs[0], 3, "input");
    expect_rank(inputs[2], 3, "R");
    const Dims& x = inputs[0]->dims();
    const Dim hidden = inputs[2]->dims()[2];
    expect_shape(inputs[kMemory], {x[1], open, open}, "M");
    expect_shape(inputs[kMemoryLengths], {x[1]}, "memory_seq_lens");
    expect_shape(inputs[kScore], {ways, open}, "V");
    const Dim depth = inputs[kMemory]->dims()[2];
    if (depth == 0) invalid("M: expected a last axis that is not empty");
    expect_shape(inputs[kQuery], {ways, hidden, inputs[kScore]->dims()[1]}, "QW");
    expect_shape(inputs[kKeys], {ways, depth, inputs[kScore]->dims()[1]}, "MW");
    expect_shape(inputs[kLayer], {ways, hidden + depth, open}, "AW");
    const Dim attended = inputs[kLayer] != nullptr ? inputs[kLayer]->dims()[2] : depth;
    const Fact joined{inputs[0]->type, Dims{x[0], x[1], x[2] + attended}};
    std::vector<const Fact*> inner(inputs.begin(), inputs.begin() + 8);
    inner[0] = &joined;
    lstm_->infer(inner, outputs);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const int64_t batch = inputs[0].shape()[1];
    const Shape lengths = Recurrent::lengths(inputs[4], batch, inputs[0].shape()[0]);
    const int64_t most = inputs[kMemory].shape()[1];
    const Shape remembered =
        inputs[kMemoryLengths] ? to_integers(inputs[kMemoryLengths]) : Shape(batch, most);
    for (const int64_t length : remembered) {
      if (length < 1 || length > most)
        invalid("memory_seq_lens: expected 1 to {}, got {}", most, length);
    }
    for (Tensor& output : outputs) std::ranges::fill(output.bytes(), std::byte{0});
    for (int64_t way = 0; way < lstm_->directions(); ++way)
      run(way, lengths, remembered, inputs, outputs, workers);
  }

 private:
  enum Input : std::uint8_t { kQuery = 8, kKeys, kScore, kMemory, kMemoryLengths, kLayer };

  /// One direction's attention to one sequence's memory.
  class Attender {
   public:
    Attender(Inputs inputs, int64_t way, int64_t sequence, int64_t length)
        : inputs_(inputs), way_(way), memory_(slab_of(inputs[kMemory], sequence)) {
      const int64_t depth = inputs[kMemory].shape()[2];
      for (int64_t t = 0; t < length; ++t)
        keys_.push_back(through(kKeys, memory_.subspan(t * depth, depth)));
    }

    std::vector<float> operator()(std::span<const float> h) const {
      const std::vector<float> query = through(kQuery, h);
      const std::span<const float> v = slab_of(inputs_[kScore], way_);
      std::vector<float> shares;
      for (const std::vector<float>& key : keys_) {
        float& score = shares.emplace_back();
        for (std::size_t i = 0; i < v.size(); ++i) score += v[i] * std::tanh(key[i] + query[i]);
      }
      const float highest = std::ranges::max(shares);
      float total = 0;
      for (float& share : shares) total += share = std::exp(share - highest);
      for (float& share : shares) share /= total;
      std::vector<float> context = row_times(shares, memory_, inputs_[kMemory].shape()[2]);
      if (!inputs_[kLayer]) return context;
      context.insert(context.begin(), h.begin(), h.end());
      return through(kLayer, context);
    }

   private:
    std::vector<float> through(Input weights, std::span<const float> x) const {
      return row_times(x, slab_of(inputs_[weights], way_), inputs_[weights].shape()[2]);
    }

    Inputs inputs_;
    int64_t way_;
    std::span<const float> memory_;
    std::vector<std::vector<float>> keys_;
  };

  /// Takes the LSTM one step at a time, and keeps what it gives for one direction.
  void run(int64_t way, const Shape& lengths, const Shape& remembered, Inputs inputs,
           Outputs outputs, const Workers& workers) const {
    const int64_t batch = std::ssize(lengths);
    const int64_t given = inputs[0].shape()[2];
    const int64_t width = inputs[1].shape()[2];
    const int64_t hidden = inputs[2].shape()[2];
    std::vector<Attender> attenders;
    for (int64_t b = 0; b < batch; ++b) attenders.emplace_back(inputs, way, b, remembered[b]);
    std::vector<Tensor> inner(inputs.begin(), inputs.begin() + 8);
    inner[0] = Tensor(DataType::Float32, {1, batch, width});
    inner[4] = {};
    const std::span<float> joined = inner[0].data<float>();
    for (int64_t step = 0; step < std::ranges::max(lengths); ++step) {
      const auto time = [&](int64_t b) {
        return lstm_->runs_backwards(way) ? lengths[b] - 1 - step : step;
      };
      for (int64_t b = 0; b < batch; ++b) {
        if (step >= lengths[b]) continue;
        std::ranges::copy(slab_of(inputs[0], time(b)).subspan(b * given, given),
                          joined.begin() + (b * width));
      }
      const std::vector<Tensor> next = evaluate(*lstm_, inner, 3, workers);
      inner[5] = next[1];
      inner[6] = next[2];
      for (int64_t b = 0; b < batch; ++b) {
        if (step >= lengths[b]) continue;
        const int64_t state = ((way * batch) + b) * hidden;
        for (std::size_t i = 0; i < outputs.size(); ++i) {
          const int64_t before = i == 0 ? time(b) * std::ssize(next[0]) : 0;
          std::ranges::copy(next[i].data<float>().subspan(state, hidden),
                            outputs[i].data<float>().begin() + before + state);
        }
        std::ranges::copy(attenders[b](next[1].data<float>().subspan(state, hidden)),
                          joined.begin() + (b * width) + given);
      }
    }
  }

  std::shared_ptr<const Recurrent> lstm_;
};

}  // namespace

OpPtr make_attention_lstm(const Attributes& attributes) {
  return std::make_shared<AttentionLstm>(attributes);
}

}  // namespace ferrule::ops
