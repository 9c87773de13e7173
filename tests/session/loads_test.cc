// Loads that are stopped.
#include <cfenv>
#include <functional>
#include <string>
#include <vector>

#include "ferrule/plan.h"
#include "session/support/models.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using StoppableLoad = std::function<void(const std::function<bool()>&)>;

/// A load goes on past errors in a branch, and must not take a wish to stop for one.
Bytes model_with_branches() {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {1, 20});
  ModelBuilder body = model.body();
  body.output(body.node("MatMul", {x, body.node("Neg", {body.constant(noise({20, 20}, 1))})}));
  const std::string sum = model.node("ReduceSum", {x}, {{"keepdims", 0}});
  model.output(model.node("If", {model.node("Less", {sum, model.scalar(0)})},
                          {{"then_branch", body.graph}, {"else_branch", body.graph}}));
  return model.bytes();
}

std::vector<StoppableLoad> stoppable_loads() {
  const Bytes model = model_with_branches();
  const Plan plan = Plan::build(model);
  return {
      [=](const auto& ask) { const Session session(model, {.cancelled = ask}); },
      [=](const auto& ask) { const Session session(model, {.optimize = false, .cancelled = ask}); },
      [=](const auto& ask) { const Session session(plan.bytes(), {.cancelled = ask}); },
      [=](const auto& ask) { Plan::build(model, {.cancelled = ask}); },
  };
}

TEST(Loads, StopAtTheAskThatSaysSo) {
  for (const StoppableLoad& load : stoppable_loads()) {
    int all = 0;
    load([&] { return ++all < 0; });
    ASSERT_GE(all, 16);  // Each of the 8 nodes is imported and then lowered.
    for (int last = 1; last <= all; ++last) {
      int asks = 0;
      EXPECT_THAT([&] { load([&] { return ++asks == last; }); },
                  fails_with(ErrorCode::Cancelled, "the load was cancelled"));
      EXPECT_EQ(asks, last);

      const auto throws = [&] {
        if (--asks == 0) throw Error(ErrorCode::InvalidArgument, "the caller's own");
        return false;
      };
      EXPECT_THAT([&] { load(throws); },
                  fails_with(ErrorCode::InvalidArgument, "the caller's own"));
    }
  }
}

TEST(Loads, AskInTheCallersRoundingMode) {
  for (const StoppableLoad& load : stoppable_loads()) {
    const volatile float tiny = 1e-20F;
    std::fesetround(FE_UPWARD);
    EXPECT_NO_THROW(load([&] { return 1 + tiny == 1; }));
    std::fesetround(FE_TONEAREST);
  }
}

TEST(Loads, AskNothingOnceTheyHaveEnded) {
  for (const bool isolate : {false, true}) {
    bool has_loaded = false;
    const Session session(network(), {.isolate = isolate, .cancelled = [&] { return has_loaded; }});
    has_loaded = true;
    EXPECT_TRUE(same_results(session.run(picture(1)), Session(network()).run(picture(1))));
  }
}

}  // namespace
}  // namespace ferrule::testing
