#include "ops/products/ragged.h"

#include <algorithm>

#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class RaggedLayout final : public EagerOp {
 public:
  std::string_view name() const override { return "RaggedLayout"; }
  Arity arity() const override { return {2, 2, 3}; }
  bool shares_memory() const override { return false; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[0], Types::Index, "the cumulative lengths");
    return DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 1, "the cumulative lengths");
    const Dim batch = inputs[0]->dims()[0] - 1;
    if (batch == -1) invalid("the cumulative lengths are empty");
    outputs[0].shape = {batch, Dim::unknown()};
    outputs[1].shape = inputs[1]->elements().value_or(unknown_dims(1));
    outputs[2].shape = Dims{batch};
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const std::vector<int64_t> starts = to_integers(inputs[0]);
    const auto tokens = scalar<int64_t>(inputs[1]);
    if (starts.front() != 0 || starts.back() != tokens || !std::ranges::is_sorted(starts))
      invalid("expected cumulative lengths that rise from 0 to the {} tokens", tokens);
    const int64_t batch = std::ssize(starts) - 1;
    Tensor lengths(DataType::Int64, {batch});
    int64_t longest = 0;
    for (int64_t i = 0; i < batch; ++i) {
      lengths.data<int64_t>()[i] = starts[i + 1] - starts[i];
      longest = std::max(longest, starts[i + 1] - starts[i]);
    }
    Tensor rows(DataType::Int64, {batch, longest});
    Tensor places(DataType::Int64, {tokens});
    std::ranges::fill(rows.data<int64_t>(), tokens);
    for (int64_t i = 0; i < batch; ++i) {
      for (int64_t token = starts[i]; token < starts[i + 1]; ++token) {
        const int64_t place = (i * longest) + token - starts[i];
        rows.data<int64_t>()[place] = token;
        places.data<int64_t>()[token] = place;
      }
    }
    return {rows, places, lengths};
  }
};

}  // namespace

OpPtr make_ragged_layout() { return std::make_shared<RaggedLayout>(); }

}  // namespace ferrule::ops
