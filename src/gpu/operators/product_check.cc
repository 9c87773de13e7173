#include "gpu/operators/product_check.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ferrule/error.h"
#include "gpu/operators/attention.h"
#include "graph/evaluate.h"
#include "ops/movement/pad.h"
#include "ops/products/attention.h"
#include "runtime/runner.h"

namespace ferrule::gpu {
namespace {

/// Eighths from -1 to 1 in no regular order. Every format holds them, and their sums are exact.
Tensor mixed_eighths(Shape shape, std::uint32_t state) {
  Tensor tensor = Tensor::uninitialized(DataType::Float32, std::move(shape));
  for (float& value : tensor.data<float>()) {
    state = (state * 1664525) + 1013904223;
    value = (static_cast<float>((state >> 16) % 17) / 8) - 1;
  }
  return tensor;
}

/// One operator, whose first operand is the graph's input and whose others are constants.
struct TileProblem {
  const char* variant;
  OpPtr op;
  std::vector<Tensor> operands;
  float tolerance;
};

/// It fills the largest tile, has ragged edges, and is deep enough to reuse every stage.
TileProblem conv_problem(const Tile& tile) {
  const ops::FusedConv conv({{.pads = {1, 1, 1, 1}}, 1}, {});
  return {tile.variant,
          std::make_shared<TileCheck>(conv, tile),
          {mixed_eighths({1, 48, 7, (tile.rows / 7) + 1}, 1),
           mixed_eighths({tile.columns + 4, 48, 3, 3}, 2)},
          0};
}

/// The probabilities are rounded to 11 bits, and the values are at most 1.
TileProblem attention_problem(const AttentionTile& tile) {
  constexpr int64_t kKeys = 140;
  return {tile.variant,
          std::make_shared<ops::Attention>(ops::Attention::Settings{0.5F}),
          {mixed_eighths({tile.queries, tile.columns}, 1), mixed_eighths({tile.columns, kKeys}, 2),
           mixed_eighths({kKeys, tile.columns}, 3)},
          0x1p-10F};
}

bool is_solved(const TileProblem& problem, const std::shared_ptr<const runtime::Device>& device,
               Precision precision) {
  Graph graph;
  const Shape& shape = problem.operands[0].shape();
  // It is computed, so that it lies as in a model.
  Value* fed = graph.add_input("x", DataType::Float32, to_dims(shape));
  Value* no_pads = graph.add_constant(Tensor(DataType::Int64, {2 * std::ssize(shape)}));
  const auto copy = std::make_shared<ops::Pad>(ops::Pad::Mode::Constant);
  std::vector<Value*> inputs = graph.add_node("copy", copy, {fed, no_pads}).outputs;
  for (const Tensor& operand : std::span(problem.operands).subspan(1)) {
    inputs.push_back(graph.add_constant(operand));
  }
  graph.add_output(graph.add_node("check", problem.op, inputs).outputs[0]);
  runtime::Runner runner(runtime::Plan::build(std::move(graph), device, {.precision = precision}),
                         0);
  const Tensor actual = runner.run(std::span(problem.operands).first(1), {})[0];
  const Tensor expected = evaluate(*problem.op, problem.operands)[0];
  const auto agree = [&](float a, float b) { return std::abs(a - b) <= problem.tolerance; };
  return std::ranges::equal(actual.data<float>(), expected.data<float>(), agree);
}

}  // namespace

const char* find_faulty_tile(const std::shared_ptr<const runtime::Device>& device,
                             const Driver& driver, Precision precision) {
  if (precision == Precision::Float32) return "";
  std::vector<TileProblem> problems;
  for (const Tile& tile : kTiles) {
    if (tile.factors == precision && uses_tile(driver, tile))
      problems.push_back(conv_problem(tile));
  }
  for (const AttentionTile& tile : kTensorAttentionTiles) {
    if (tile.factors == precision && driver.has(tile.variant))
      problems.push_back(attention_problem(tile));
  }
  for (const TileProblem& problem : problems) {
    try {
      if (!is_solved(problem, device, precision)) return problem.variant;
    } catch (const Error& error) {
      // A driver may refuse to compile a tile, and still run all the others.
      if (error.code() != ErrorCode::Failed || driver.lost()) throw;
      return problem.variant;
    }
  }
  return "";
}

}  // namespace ferrule::gpu
