// What the passes and the planner make of bodies. tests/python has what the operators mean.
#include <thread>

#include "onnx/import.h"
#include "passes/optimize.h"
#include "runtime/plain.h"
#include "runtime/plan.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

/// `then_type(x)` if x has two rows, and otherwise `Abs(x)`.
std::string add_if_two_rows(ModelBuilder& model, const std::string& x,
                            const std::string& then_type) {
  ModelBuilder taken = model.body();
  taken.output(taken.node(then_type, {x}));
  ModelBuilder otherwise = model.body();
  otherwise.output(otherwise.node("Abs", {x}));
  const std::string rows = model.node("Shape", {x}, {{"end", 1}});
  return model.node("If", {model.node("Equal", {rows, model.integers({2})})},
                    {{"then_branch", taken.graph}, {"else_branch", otherwise.graph}});
}

std::string operators_for_rows(const ModelBuilder::Axis& rows) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {rows, 3});
  model.output(add_if_two_rows(model, add_if_two_rows(model, x, "Transpose"), "Neg"));
  Graph graph = onnx::import_model(model.bytes(), {}).graph;
  passes::rewrite(graph);
  return operator_names(graph);
}

TEST(Branches, ThatShapesDecideLeaveNoIf) {
  EXPECT_EQ(operators_for_rows(2), "Transpose Abs");
  EXPECT_EQ(operators_for_rows(5), "Abs Abs");
  EXPECT_EQ(operators_for_rows("n"), "Shape Equal If Shape Equal If");
}

/// Whether the output of `flag ? Abs(x) : constant` must be copied for the caller.
bool is_copied_beside(const Tensor& constant) {
  ModelBuilder model;
  const std::string flag = model.input("flag", DataType::Bool, {});
  const std::string x = model.input("x", DataType::Float32, {"n"});
  ModelBuilder taken = model.body();
  taken.output(taken.node("Abs", {x}));
  ModelBuilder otherwise = model.body();
  otherwise.output(otherwise.constant(constant));
  model.output(
      model.node("If", {flag}, {{"then_branch", taken.graph}, {"else_branch", otherwise.graph}}));
  Graph graph = onnx::import_model(model.bytes(), {}).graph;
  return runtime::Plan::build(std::move(graph), runtime::reference_device(), {})
      ->outputs[0]
      .is_shared;
}

TEST(Branches, HandOutWhatTheyComputeBesideAnEmptyConstant) {
  EXPECT_FALSE(is_copied_beside(Tensor(DataType::Float32, {0})));
  EXPECT_TRUE(is_copied_beside(Tensor(DataType::Float32, {1})));
}

/// Doubles x and adds a column to it, so many times.
std::vector<std::byte> growing_loop() {
  ModelBuilder model;
  const std::string count = model.input("count", DataType::Int64, {});
  const std::string x = model.input("x", DataType::Float32, {1, 1});
  const std::string two = model.node("Neg", {model.constant(Tensor::from<float>({1, 1}, {-2}))});
  ModelBuilder body = model.body();
  body.input("index", DataType::Int64, {});
  body.output(body.input("goes_on", DataType::Bool, {}), DataType::Bool);
  const std::string state = body.input("state", DataType::Float32, {1, "n"});
  body.output(body.node("Concat", {body.node("Mul", {state, two}), x}, {{"axis", 1}}));
  model.output(model.node("Loop", {count, "", x}, {{"body", body.graph}}));
  return model.bytes();
}

Feeds loop_feeds(std::int64_t count) {
  return {{"count", Tensor::from<std::int64_t>({}, {count})},
          {"x", Tensor::from<float>({1, 1}, {1})}};
}

FERRULE_DEVICE_SUITE(Loops);

TEST_P(Loops, RunOnManyThreadsAtOnce) {
  const Session session = load(growing_loop());
  std::vector<std::jthread> threads;
  for (int count = 0; count < 6; ++count) {
    threads.emplace_back([&session, count] {
      std::vector<float> expected;
      for (int power = count; power >= 0; --power)
        expected.push_back(static_cast<float>(1 << power));
      for (int run = 0; run < 20; ++run) {
        EXPECT_TRUE(
            same_bits(session.run(loop_feeds(count))[0], Tensor::from({1, count + 1}, expected)));
      }
    });
  }
}

TEST_P(Loops, MayBeCancelledHalfway) {
  const Session session = load(growing_loop());
  int asked = 0;
  EXPECT_THAT(
      [&] { session.run(loop_feeds(INT64_MAX), {.cancelled = [&] { return ++asked > 50; }}); },
      fails_with(ErrorCode::Cancelled, "cancelled"));
  EXPECT_EQ(session.run(loop_feeds(3))[0].size(), 4);
}

FERRULE_DEVICE_SUITE(ExtraOutputs);

TEST_P(ExtraOutputs, ShowWhatFusionWouldHide) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {"n", 1});
  model.named_node("MatMul", {x, model.constant(Tensor::from<float>({1, 2}, {1, -1}))},
                   {"product"});
  model.named_node("Relu", {"product"}, {"y"});
  model.output("y");
  const Session session = load(model.bytes(), {.extra_outputs = {"product", "y", "product"}});
  ASSERT_EQ(session.info().outputs.size(), 2);
  EXPECT_EQ(describe(session.info().outputs[1]), "float32 [?, 2]");
  const std::vector<Tensor> outputs = session.run({{"x", Tensor::from<float>({1, 1}, {3})}});
  EXPECT_THAT(outputs[0].data<float>(), ::testing::ElementsAre(3, 0));
  EXPECT_THAT(outputs[1].data<float>(), ::testing::ElementsAre(3, -3));
  EXPECT_THAT([&] { load(model.bytes(), {.extra_outputs = {"sum"}}); },
              fails_with(ErrorCode::InvalidArgument, "no tensor \"sum\""));
}

}  // namespace
}  // namespace ferrule::testing
