// Operators that the caller writes.
#include <atomic>
#include <optional>
#include <thread>

#include "ferrule/custom_operator.h"
#include "ferrule/plan.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::ElementsAre;
using KernelInputs = std::span<const Tensor>;

/// y = -Times(Relu(x))
Bytes around_custom_node() {
  ModelBuilder model;
  const std::string x = model.node("Relu", {model.input("x", DataType::Float32, {"n"})});
  model.named_node("mine.Times", {x}, {"middle"}, {{"k", 3.F}});
  model.output(model.node("Neg", {"middle"}));
  return model.bytes();
}

CustomKernel times_kernel(CustomNode& node) {
  return [k = node.attribute("k", 1.F)](KernelInputs inputs) {
    Tensor y = inputs[0].clone();
    for (float& each : y.data<float>()) each *= k;
    return std::vector{y};
  };
}

SessionOptions with_times(std::function<CustomKernel(CustomNode&)> make = times_kernel) {
  return {.operators = {{"mine.Times", std::move(make)}}};
}

SessionOptions with_kernel(const CustomKernel& kernel) {
  return with_times([kernel](CustomNode&) { return kernel; });
}

std::vector<float> result_for(const Session& session, const std::vector<float>& x) {
  return values<float>(session.run({{"x", Tensor::from({std::ssize(x)}, x)}})[0]);
}

TEST(CustomOperators, RunBetweenOthersAndBelongToOneSession) {
  EXPECT_THAT(result_for(Session(around_custom_node(), with_times()), {1, -1}), ElementsAre(-3, 0));
  EXPECT_THAT([] { Session{around_custom_node()}; },
              fails_with(ErrorCode::Unsupported, "mine.Times (node \"middle\"). If a library has"));
}

TEST(CustomOperators, RunInBodiesAndInPlans) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {1});
  ModelBuilder body = model.body();
  body.output(body.node("mine.Times", {x}, {{"k", 2.F}}));
  model.output(model.node("If", {model.node("Less", {x, model.scalar(0)})},
                          {{"then_branch", body.graph}, {"else_branch", body.graph}}));
  const Plan plan = Plan::build(model.bytes(), {.operators = with_times().operators});
  const Session session(plan.bytes(), with_times());
  EXPECT_THAT(result_for(session, {4}), ElementsAre(8));
  EXPECT_THAT(session.warnings(), ElementsAre());
  EXPECT_THAT([&] { Session{plan.bytes()}; }, fails_with(ErrorCode::Unsupported, "mine.Times"));
}

TEST(CustomOperators, ComeBeforeFerrulesOwnEvenInAPlanThatPackedTheirWeights) {
  ModelBuilder model;
  const Tensor weight = noise({64, 64}, 1);
  model.output(
      model.node("MatMul", {model.input("x", DataType::Float32, {1, 64}), model.constant(weight)}));
  const auto second = [](CustomNode&) {
    return [](KernelInputs in) { return std::vector{in[1]}; };
  };
  const Plan plan = Plan::build(model.bytes());
  const Session session(plan.bytes(), {.operators = {{"MatMul", second}}});
  EXPECT_TRUE(same_bits(session.run({{"x", noise({1, 64}, 2)}})[0], weight));
}

TEST(CustomOperators, TakeOnlyTheNodesThatTheModelHas) {
  ModelBuilder model;  // Its function has no Identity, but inlining adds one.
  model.model.add(
      25, Proto().add(1, "Flip").add(4, "a").add(5, "b").add(7, node_proto("Neg", {"a"}, {"b"})));
  model.output(model.node("Flip", {model.input("x", DataType::Float32, {1})}));
  const auto twice = [](CustomNode& node) {
    node.attributes["k"] = 2.F;
    return times_kernel(node);
  };
  EXPECT_THAT(result_for(Session(model.bytes(), {.operators = {{"Identity", twice}}}), {3}),
              ElementsAre(-3));
}

TEST(CustomOperators, AreNeverFoldedAndTakeTheTypesThatTheModelDeclares) {
  ModelBuilder model;
  model.named_node("mine.Times", {model.scalar(1)}, {"count"});
  model.graph.add(13, ModelBuilder::value_info("count", DataType::Int64, {}));
  model.output(model.node("Neg", {"count"}), DataType::Int64);
  const Session session(model.bytes(), with_kernel([calls = int64_t{0}](KernelInputs) mutable {
                          return std::vector{Tensor::from<int64_t>({}, {++calls})};
                        }));
  session.run({});
  EXPECT_THAT(values<int64_t>(session.run({})[0]), ElementsAre(-2));
}

TEST(CustomOperators, AreHeldToWhatTheyPromise) {
  const auto giving = [](const std::vector<Tensor>& outputs) {
    const Session session(around_custom_node(), with_times([&](CustomNode& node) {
                            node.outputs[0].shape = std::vector{Dimension{2}};
                            return [&](KernelInputs) { return outputs; };
                          }));
    return [session] { result_for(session, {1, 2}); };
  };
  const auto fails = [](const std::string& text) { return fails_with(ErrorCode::Failed, text); };
  const std::vector<Tensor> none, empty(1), longer = {Tensor(DataType::Float32, {3})},
                                            bytes = {Tensor(DataType::UInt8, {2})};
  EXPECT_THAT(giving(none), fails("node \"middle\" (mine.Times): expected 1 outputs"));
  EXPECT_THAT(giving(empty), fails("got nothing"));
  EXPECT_THAT(giving(longer), fails("expected float32 [2] from the operator, got float32 [3]"));
  EXPECT_THAT(giving(bytes), fails("got uint8 [2]"));
}

TEST(CustomOperators, ThatThrowNameTheirNode) {
  const Session session(around_custom_node(), with_kernel([](KernelInputs inputs) {
                          if (inputs[0].size() == 1) throw std::logic_error("one is too few");
                          if (inputs[0].size() == 2) throw 2;  // NOLINT: as a C library might.
                          return std::vector{inputs[0]};
                        }));
  EXPECT_THAT([&] { result_for(session, {1}); },
              fails_with(ErrorCode::Failed, "node \"middle\" (mine.Times): one is too few"));
  EXPECT_THAT([&] { result_for(session, {1, 2}); }, fails_with(ErrorCode::Failed, "\"middle\""));
  EXPECT_THAT(result_for(session, {1, 2, 3}), ElementsAre(-1, -2, -3));

  const auto wants_text = [](CustomNode& node) {
    node.attribute<std::string>("k", "");
    return CustomKernel();
  };
  EXPECT_THAT([&] { Session(around_custom_node(), with_times(wants_text)); },
              fails_with(ErrorCode::InvalidModel, "(mine.Times): attribute \"k\" has the wrong"));
}

TEST(CustomOperators, NeverShareAKernelBetweenThreads) {
  constexpr int kThreads = 6;
  Latch all_inside(kThreads);
  std::atomic<int> made = 0;
  const Session session(around_custom_node(), with_times([&](CustomNode&) {
                          ++made;
                          return [&, kept = Tensor()](KernelInputs inputs) mutable {
                            kept = inputs[0];
                            all_inside.count_down();
                            all_inside.wait();
                            return std::vector{kept};
                          };
                        }));
  EXPECT_EQ(made, 1);
  on_threads(kThreads, [&](int thread) {
    const auto x = static_cast<float>(thread);
    for (int turn = 0; turn < 50; ++turn) ASSERT_THAT(result_for(session, {x}), ElementsAre(-x));
  });
  EXPECT_GE(made, kThreads);
  const int enough = made;
  result_for(session, {1});
  EXPECT_EQ(made, enough);
}

TEST(CustomOperators, MayRunTheirOwnSessionAndShareOutWork) {
  std::optional<Session> session;
  session.emplace(around_custom_node(), with_times([&](CustomNode& node) {
                    return [&](KernelInputs inputs) {
                      Tensor y = inputs[0].clone();
                      const float added = y.size() > 1 ? result_for(*session, {5})[0] : 0;
                      node.parallel_for(std::ssize(y), [&](int64_t begin, int64_t end) {
                        node.parallel_for(end - begin, [&](int64_t first, int64_t last) {
                          for (int64_t i = first; i < last; ++i)
                            y.data<float>()[begin + i] += added;
                        });
                      });
                      return std::vector{y};
                    };
                  }));
  EXPECT_EQ(result_for(*session, std::vector<float>(100, 1)), std::vector<float>(100, 4));
}

TEST(CustomOperators, LiveUntilTheLastRunHasEnded) {
  Latch entered(1), dropped(1);
  auto state = std::make_shared<float>(7);
  const std::weak_ptr<float> watched = state;
  std::optional<Session> session(std::in_place, around_custom_node(),
                                 with_kernel([&, state = std::move(state)](KernelInputs) {
                                   entered.count_down();
                                   dropped.wait();
                                   return std::vector{Tensor::from<float>({1}, {*state})};
                                 }));
  std::thread runner([copy = *session] { EXPECT_THAT(result_for(copy, {1}), ElementsAre(-7)); });
  entered.wait();
  session->close();
  session.reset();
  EXPECT_FALSE(watched.expired());
  dropped.count_down();
  runner.join();
  EXPECT_TRUE(watched.expired());
}

TEST(CustomOperators, ThatAreFunctionsCannotBeIsolated) {
  SessionOptions options = with_times();
  options.isolate = true;
  EXPECT_THAT([&] { Session(around_custom_node(), options); },
              fails_with(ErrorCode::Unsupported, "only from a library"));
  EXPECT_TRUE(same_results(Session(network(), options).run(picture(1)),
                           Session(network()).run(picture(1))));
}

}  // namespace
}  // namespace ferrule::testing
