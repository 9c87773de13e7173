#include "ops/products/transformer.h"

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// `result = scale * vector state`.
void read_state(std::span<const double> state, std::span<const double> vector, double scale,
                std::span<double> result) {
  std::ranges::fill(result, 0);
  for (std::size_t i = 0; i < vector.size(); ++i) {
    for (std::size_t j = 0; j < result.size(); ++j)
      result[j] += scale * vector[i] * state[(i * result.size()) + j];
  }
}

}  // namespace

LinearAttention::LinearAttention(const Attributes& attributes)
    : query_heads(bounded(attributes, "q_num_heads", 1)),
      key_heads(bounded(attributes, "kv_num_heads", 1)),
      heads(bounded(attributes, "v_num_heads", 0, 0)),
      scale(attributes.get("scale", 0.0F)),
      rule(choice<Rule>(attributes, "update_rule",
                        {{"gated_delta", {true, true}},
                         {"linear", {false, false}},
                         {"gated", {true, false}},
                         {"delta", {false, true}}})) {
  if (query_heads % key_heads != 0 || heads % key_heads != 0 ||
      (heads > 0 && query_heads != key_heads)) {
    invalid("{} heads of keys cannot serve {} of queries and {} of values", key_heads, query_heads,
            heads);
  }
  if (heads == 0) heads = key_heads;
}

DataType LinearAttention::output_type(InputTypes inputs, std::size_t index) const {
  const auto expect = [](DataType type, bool needed, std::string_view what) {
    if ((type != DataType::Undefined) != needed)
      invalid("the update rule {} {}", needed ? "needs" : "takes no", what);
  };
  expect(inputs[4], rule.decays, "decay");
  expect(inputs[5], rule.corrects, "beta");
  common_type(std::array{inputs[0], inputs[1], inputs[2], inputs[4], inputs[5]}, Types::Float);
  expect_type(inputs[3], Types::Float, "past_state");
  return index > 0 && inputs[3] != DataType::Undefined ? inputs[3] : inputs[0];
}

void LinearAttention::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[0], 3, "query");
  expect_rank(inputs[2], 3, "value");
  const Dim batch = inputs[0]->dims()[0];
  const Dim steps = inputs[0]->dims()[1];
  const Dim key = floor_divide(inputs[0]->dims()[2], query_heads);
  const Dim value = floor_divide(inputs[2]->dims()[2], heads);
  if (key == 0 || value == 0)
    invalid("the heads of {} or {} are empty", to_string(inputs[0]->dims()),
            to_string(inputs[2]->dims()));
  const auto expect_width = [&](std::size_t input, const Dim& width, const Dim& other,
                                std::string_view what) {
    const bool is_other = inputs[input] != nullptr && inputs[input]->rank() == 3 &&
                          !differs(inputs[input]->dims()[2], other);
    expect_shape(inputs[input], {batch, steps, is_other ? other : width}, what);
  };
  expect_shape(inputs[0], {batch, steps, key * query_heads}, "query");
  expect_shape(inputs[1], {batch, steps, key * key_heads}, "key");
  expect_shape(inputs[2], {batch, steps, value * heads}, "value");
  expect_shape(inputs[3], {batch, heads, key, value}, "past_state");
  expect_width(4, key * heads, heads, "decay");
  expect_width(5, heads, 1, "beta");
  outputs[0].shape = {batch, steps, value * output_heads()};
  if (outputs.size() > 1) outputs[1].shape = {batch, heads, key, value};
  if (outputs.size() > 2) outputs[2].shape = {batch, steps, heads, key, value};
}

void LinearAttention::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const int64_t key_size = inputs[0].shape()[2] / query_heads;
  const double work = static_cast<double>(inputs[2].size()) * static_cast<double>(key_size);
  workers.share(inputs[0].shape()[0] * heads, static_cast<int64_t>(std::min(work, 1e9)),
                [&](int64_t begin, int64_t end) {
                  for (int64_t at = begin; at < end; ++at)
                    run(at / heads, at % heads, inputs, outputs);
                });
}

void LinearAttention::run(int64_t batch, int64_t head, Inputs inputs, Outputs outputs) const {
  const int64_t steps = inputs[0].shape()[1];
  const int64_t rows = inputs[0].shape()[2] / query_heads;
  const int64_t columns = inputs[2].shape()[2] / heads;
  const int64_t group = output_heads() / heads;

  std::vector<double> state(rows * columns);
  std::vector<double> key(rows);
  std::vector<double> value(columns);
  std::vector<double> result(columns);
  const int64_t state_offset = ((batch * heads) + head) * std::ssize(state);
  if (inputs[3]) load<double>(inputs[3], state, state_offset);
  for (int64_t token = batch * steps; token < (batch + 1) * steps; ++token) {
    const int64_t at = (token * heads) + head;
    if (rule.decays) {
      const bool per_head = inputs[4].shape()[2] == heads;
      load<double>(inputs[4], key, per_head ? at : at * rows, per_head ? 0 : 1);
      for (int64_t i = 0; i < rows; ++i) {
        const double factor = std::exp(key[i]);
        for (double& element : std::span(state).subspan(i * columns, columns)) element *= factor;
      }
    }
    load<double>(inputs[1], key, at / (heads / key_heads) * rows);
    load<double>(inputs[2], value, at * columns);
    if (rule.corrects) {
      double beta = 0;
      load<double>(inputs[5], {&beta, 1}, inputs[5].shape()[2] == 1 ? token : at);
      read_state(state, key, 1, result);
      for (int64_t j = 0; j < columns; ++j) value[j] = beta * (value[j] - result[j]);
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) state[(i * columns) + j] += key[i] * value[j];
    }
    if (outputs.size() > 2) store<double>(state, outputs[2], at * std::ssize(state));
    for (int64_t output = at * group; output < (at + 1) * group; ++output) {
      load<double>(inputs[0], key, output / (output_heads() / query_heads) * rows);
      read_state(state, key, scale_for(rows), result);
      store<double>(result, outputs[0], output * columns);
    }
  }
  if (outputs.size() > 1) store<double>(state, outputs[1], state_offset);
}

DataType GroupedMatMul::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[2], Types::Index, "group_indices");
  return common_type(std::array{inputs[0], inputs[packing ? 0 : 1], inputs[3]}, Types::Float);
}

void GroupedMatMul::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[1], 3, "weights");
  expect_rank(inputs[2], 2, "group_indices");
  Dims weights = inputs[1]->dims();
  if (packing) {
    packing->unpacked(inputs[1], inputs[kScalesInput], inputs[kZerosInput]);
    weights[2] = packing->depth;
  }
  const Dim columns = weights[transposed ? 1 : 2];
  expect_shape(inputs[0], {inputs[2]->dims()[0], weights[transposed ? 2 : 1]}, "input");
  expect_shape(inputs[3], {weights[0], columns}, "bias");
  outputs[0].shape.emplace(inputs[2]->dims()).push_back(columns);
}

void GroupedMatMul::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Tensor weights = packing ? packing->unpacked(inputs, workers) : inputs[1];
  const int64_t count = inputs[1].shape()[0];
  const int64_t depth = inputs[0].shape()[1];
  const int64_t columns = outputs[0].shape()[2];
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<int64_t> groups = to_integers(inputs[2]);
  std::vector<double> terms(columns);
  std::vector<double> sums;
  for (int64_t at = 0; at < std::ssize(groups); ++at) {
    const int64_t group = groups[at];
    if (group < 0 || group >= count)
      invalid("index {} is out of range for {} groups", group, count);
    sums.assign(columns, 0);
    if (inputs[3]) load<double>(inputs[3], sums, group * columns);
    for (int64_t k = 0; k < depth; ++k) {
      load<double>(weights, terms, (group * depth * columns) + (transposed ? k : k * columns),
                   transposed ? depth : 1);
      const double factor = x[(at / inputs[2].shape()[1] * depth) + k];
      for (int64_t j = 0; j < columns; ++j) sums[j] += factor * terms[j];
    }
    store<double>(sums, outputs[0], at * columns);
  }
}

OpPtr make_grouped_mat_mul(const Attributes& attributes) {
  return std::make_shared<GroupedMatMul>(flag(attributes, "transB"));
}

OpPtr make_linear_attention(const Attributes& attributes) {
  return std::make_shared<LinearAttention>(attributes);
}

}  // namespace ferrule::ops
