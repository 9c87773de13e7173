// Runs that are stopped, fed wrongly or short of memory.
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::ElementsAre;
using enum ErrorCode;

constexpr std::int64_t kMebibyte = 1 << 20;

FERRULE_DEVICE_SUITE(Stopping);

TEST_P(Stopping, CancelTakesEffectWithinAStepAndLeavesTheSessionUsable) {
  if (on_gpu()) GTEST_SKIP() << "a GPU is given many steps at once";
  const Session session = load(network());
  int all_steps = 0;
  const Results expected =
      session.run(picture(1), {.profile = [&](const StepProfile& /*step*/) { ++all_steps; }});
  ASSERT_GT(all_steps, 5);
  for (int last = 0; last < all_steps; ++last) {
    int steps = 0;
    const RunOptions options{.cancelled = [&] { return steps == last; },
                             .profile = [&](const StepProfile& /*step*/) { ++steps; }};
    EXPECT_THAT([&] { session.run(picture(2), options); }, fails_with(Cancelled, "cancelled"));
    EXPECT_EQ(steps, last);
    EXPECT_TRUE(same_results(session.run(picture(1)), expected));
  }
}

TEST_P(Stopping, CancelAtAnyQuestionLeavesTheSessionUsable) {
  const Session session = load(network());
  const Results expected = session.run(picture(1));
  int errors = 0;
  for (bool finished = false; !finished;) {
    int asked = 0;
    try {
      // A change of shape, so that binding asks too.
      session.run(picture(2, 4), {.cancelled = [&] { return asked++ == errors; }});
      finished = true;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), Cancelled);
      ++errors;
    }
    EXPECT_TRUE(same_results(session.run(picture(1)), expected));
  }
  EXPECT_GT(errors, 1);
}

TEST_P(Stopping, CancelFromAnotherThreadStopsOnlyItsOwnRun) {
  const Session session = load(network());
  const Results expected = session.run(picture(1));
  std::atomic<bool> stop = false;
  on_threads(2, [&](int thread) {
    if (thread == 0) {
      const auto run_for_ever = [&] {
        for (;;) session.run(picture(2), {.cancelled = [&] { return stop.load(); }});
      };
      EXPECT_THAT(run_for_ever, fails_with(Cancelled, "cancelled"));
      return;
    }
    for (int round = 0; round < 10; ++round) {
      stop = round >= 5;
      EXPECT_TRUE(same_results(session.run(picture(1)), expected));
    }
  });
}

TEST_P(Stopping, CancelReachesTheStepsThatComputeShapes) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {"n"});
  std::string shape = model.node("Shape", {x});
  for (int i = 0; i < 10; ++i) shape = model.node("ReduceMax", {shape});
  model.output(model.node("Reshape", {x, shape}));
  const Session session = load(model.bytes());
  int asked = 0;
  EXPECT_THAT(
      ([&] { session.run({{"x", noise({3}, 1)}}, {.cancelled = [&] { return ++asked == 5; }}); }),
      fails_with(Cancelled, "cancelled"));
}

TEST_P(Stopping, TimeoutTakesEffectWithinAStepAndLeavesTheSessionUsable) {
  const Session session = load(network());
  const Results expected = session.run(picture(1), {.timeout = std::chrono::nanoseconds::max()});
  int steps = 0;
  const RunOptions slow{.timeout = 20ms, .profile = [&](const StepProfile& /*step*/) {
                          ++steps;
                          std::this_thread::sleep_for(20ms);
                        }};
  EXPECT_THAT([&] { session.run(picture(1), slow); }, fails_with(TimedOut, "0.02 s"));
  EXPECT_LE(steps, 1);
  EXPECT_THAT([&] { session.run(picture(1), {.timeout = 0s}); }, fails_with(TimedOut, "timeout"));
  EXPECT_TRUE(same_results(session.run(picture(1)), expected));
}

TEST_P(Stopping, ACallbacksExceptionReachesTheCaller) {
  const Session session = load(network());
  const Results expected = session.run(picture(1));
  EXPECT_THROW(session.run(picture(1), {.cancelled = []() -> bool { throw std::range_error(""); }}),
               std::range_error);
  EXPECT_TRUE(same_results(session.run(picture(1)), expected));
}

FERRULE_DEVICE_SUITE(Inputs);

TEST_P(Inputs, WrongOnesAreNamedWithWhatWasExpectedAndWhatCame) {
  const Session session = load(network());
  const Results expected = session.run(picture(1));
  const auto refuses = [&](const Feeds& feeds, const std::string& text) {
    EXPECT_THAT([&] { session.run(feeds); }, fails_with(InvalidArgument, text));
  };
  const std::string declared = R"(input "x": expected float32 [batch, 3, height, width], got )";
  refuses({{"x", Tensor(DataType::UInt8, {1, 3, 8, 8})}}, declared + "uint8 [1, 3, 8, 8]");
  refuses({{"x", noise({3, 8, 8}, 1)}}, declared + "float32 [3, 8, 8]");
  refuses({{"x", noise({1, 8, 8, 3}, 1)}}, declared + "float32 [1, 8, 8, 3]");
  refuses({{"y", noise({1, 3, 8, 8}, 1)}}, R"(no input "y" that can be fed; its inputs are "x")");
  refuses({{"x", noise({1, 3, 8, 8}, 1)}, {"y", noise({}, 1)}}, R"(no input "y")");
  refuses({}, R"(input "x" is missing)");
  refuses({{"x", Tensor()}}, R"(input "x" is missing)");

  Feeds emptied = picture(1);
  const Tensor taken = std::move(emptied["x"]);
  refuses(emptied, R"(input "x" is missing)");

  EXPECT_THAT([&] { session.run(picture(1), {.outputs = {"y"}}); },
              fails_with(InvalidArgument, R"(no output "y")"));
  EXPECT_TRUE(same_results(session.run(picture(1)), expected));
}

TEST_P(Inputs, ThoseThatANodeRefusesNameTheNode) {
  ModelBuilder model;
  const std::string a = model.input("a", DataType::Float32, {"n"});
  model.named_node("Add", {a, model.input("b", DataType::Float32, {"m"})}, {"sum"});
  model.named_node("Gather", {"sum", model.input("i", DataType::Int64, {})}, {"pick"});
  model.output("pick");
  const Session session = load(model.bytes());
  const auto run = [&](std::int64_t size, std::int64_t index) {
    return session.run({{"a", Tensor::from<float>({2}, {1, 2})},
                        {"b", Tensor(DataType::Float32, {size})},
                        {"i", Tensor::from({}, Shape{index})}})[0];
  };
  EXPECT_THAT([&] { run(3, 0); }, fails_with(InvalidArgument, R"(node "sum" (Add))"));
  EXPECT_THAT([&] { run(2, 2); }, fails_with(InvalidArgument, R"(node "pick" (Gather))"));
  EXPECT_THAT(values<float>(run(2, 1)), ElementsAre(2));
}

TEST_P(Inputs, AnEmptyBatchGivesEmptyOutputs) {
  const Results results = load(network()).run(picture(1, 8, 8, 0));
  EXPECT_EQ(results[0].shape(), (Shape{0, 32, 16, 16}));
  EXPECT_EQ(results[1].shape(), (Shape{0, 32, 1, 1}));
}

TEST_P(Inputs, SumsOverNothingAreZero) {
  ModelBuilder model;
  const std::string a = model.input("a", DataType::Float32, {3, "k"});
  model.output(model.node("MatMul", {a, model.node("Transpose", {a})}));
  model.output(model.node("ReduceSum", {a, model.integers({1})}));
  model.output(model.node("Concat", {a, model.constant(Tensor(DataType::Float32, {3, 2})), a},
                          {{"axis", 1}}));
  const Session session = load(model.bytes());
  session.run({{"a", noise({3, 5}, 1)}});
  const Results results = session.run({{"a", noise({3, 0}, 1)}});
  EXPECT_THAT(values<float>(results[0]), ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_THAT(values<float>(results[1]), ElementsAre(0, 0, 0));
  EXPECT_EQ(results[2].shape(), (Shape{3, 2}));
  EXPECT_THAT(values<float>(results[2]), Each(0));
}

TEST_P(Inputs, AViewOfTheCallersMemoryIsReadInPlaceAndNotKept) {
  const Session session = load(network());
  const Feeds feeds = picture(1);
  // One float past an aligned address.
  auto memory = std::make_shared<std::vector<float>>(values<float>(feeds.at("x")));
  memory->insert(memory->begin(), 0);
  const Results results = session.run(
      {{"x", Tensor::view(DataType::Float32, {1, 3, 8, 8}, memory->data() + 1, memory)}});
  EXPECT_TRUE(same_results(results, session.run(feeds)));
  EXPECT_EQ(memory.use_count(), 1);
  EXPECT_TRUE(std::ranges::equal(std::span(*memory).subspan(1), feeds.at("x").data<float>()));
}

FERRULE_DEVICE_SUITE(Memory);

TEST_P(Memory, TheLimitRefusesALargeRunAndAllowsSmallOnes) {
  const Session session = load(balloon(), {.memory_limit = 4 * kMebibyte});
  for (int round = 0; round < 10; ++round) {
    EXPECT_THAT([&] { session.run(inflate_to(5)); }, fails_with(OutOfMemory, "limit at 4194304"));
    EXPECT_THAT(values<float>(session.run(inflate_to(round % 2))[0]), ElementsAre(7));
  }
}

TEST_P(Memory, TheLimitCountsRunsTogetherButNotWhatTheyLeftBehind) {
  const Session session = load(balloon(), {.memory_limit = 3 * kMebibyte / 2});
  const auto one_within_another = [&](std::int64_t inner) {
    session.run(inflate_to(1),
                {.cancelled = [&] { return session.run(inflate_to(inner)), false; }});
  };
  EXPECT_THAT([&] { one_within_another(1); }, fails_with(OutOfMemory, "limit"));

  // This leaves a large idle context behind a small one, which the next run takes first.
  one_within_another(0);
  EXPECT_THAT(values<float>(session.run(inflate_to(1))[0]), ElementsAre(7));
}

TEST_P(Memory, TheLimitForgetsTensorsThatARunIsDoneWith) {
  ModelBuilder model;
  std::string x = model.input("x", DataType::Float32, {"n"});
  for (int segment = 0; segment < 20; ++segment) {
    x = model.node("Gather", {x, model.node("NonZero", {x})});
    x = model.node("Reshape", {x, model.integers({-1})});
  }
  model.output(x);
  const Tensor input = noise({1000}, 1);
  // Kept, they would take 60 times the input's size. A GPU also needs memory to copy through.
  const std::size_t limit = (on_gpu() ? 20 : 10) * input.bytes().size();
  const Session session = load(model.bytes(), {.memory_limit = limit});
  EXPECT_TRUE(same_bits(session.run({{"x", input}})[0], input));
}

TEST_P(Memory, ASizePastTheLimitsIsRefusedAtOnce) {
  const Session session = load(balloon());
  Feeds feeds = inflate_to(0);
  feeds["shape"] = Tensor::from({2}, Shape{INT64_MAX / 2, 4});
  EXPECT_THAT([&] { session.run(feeds); }, fails_with(InvalidArgument, "past the limit"));
  EXPECT_THAT(values<float>(session.run(inflate_to(0))[0]), ElementsAre(7));
}

/// Has the session keep the memory of a huge run, and returns a test for whether that is gone.
/// It is small enough for a heap to hold on to, and run twice, since the heap learns from the
/// first.
std::function<bool()> inflate(const Session& session) {
  constexpr std::int64_t kHuge = 12;
  session.run(inflate_to(kHuge));
  session.trim();
  session.run(inflate_to(kHuge));
  return [peak = resident_bytes()] { return resident_bytes() < peak - (kHuge * kMebibyte / 2); };
}

TEST_P(Memory, GoesBackByItselfWithinAHundredRuns) {
  const Session session = load(balloon());
  const auto is_back = inflate(session);
  session.run(inflate_to(0));
  EXPECT_FALSE(is_back());
  for (int run = 1; run < 100; ++run) session.run(inflate_to(0));
  EXPECT_TRUE(is_back());
}

TEST_P(Memory, GoesBackAlsoFromAContextThatNoLaterRunUses) {
  const Session session = load(balloon());
  // The small run gives its context back first, so later runs take that one.
  session.run(inflate_to(12), {.cancelled = [&] { return session.run(inflate_to(0)), false; }});
  const std::int64_t peak = resident_bytes();
  for (int run = 0; run < 100; ++run) session.run(inflate_to(0));
  EXPECT_LT(resident_bytes(), peak - (6 * kMebibyte));
}

TEST_P(Memory, GoesBackAtOnceOnTrimAndOnClose) {
  for (const auto release : {&Session::trim, &Session::close}) {
    const Session session = load(balloon());
    const auto is_back = inflate(session);
    (session.*release)();
    EXPECT_TRUE(is_back());
  }
}

TEST_P(Memory, StaysFlatOverThousandsOfShapes) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {"rows", "columns"});
  model.output(model.node("Softmax", {model.node("Concat", {x, x}, {{"axis", 0}})}));
  const Session session = load(model.bytes());
  std::int64_t before = 0;
  // A GPU keeps the work of its last 64 shapes, so that must have turned over before the count.
  for (std::int64_t rows = on_gpu() ? 66 : 60; rows > (on_gpu() ? 40 : 0); --rows) {
    if (rows == 58) before = held_bytes();
    for (std::int64_t columns = 1; columns <= 50; ++columns) {
      session.run({{"x", Tensor(DataType::Float32, {rows, columns})}});
    }
  }
  EXPECT_LT(held_bytes() - before, kMebibyte / 2);
}

TEST_P(Memory, ThreadsAndDescriptorsStayFlatOverAThousandLoads) {
  const int loads = kSanitized || on_gpu() ? 100 : 1000;
  const Bytes model = network();
  const TemporaryFolder folder;
  folder.write("model.onnx", {reinterpret_cast<const char*>(model.data()), model.size()});
  const auto load_and_drop = [&](int times) {
    for (int i = 0; i < times; ++i) {
      Session(folder.path / "model.onnx", {.device = device()}).run(picture(1, 1, 1));
    }
  };
  load_and_drop(10);
  const std::int64_t bytes = held_bytes();
  const std::int64_t descriptors = open_descriptors();
  load_and_drop(loads);
  EXPECT_LT(held_bytes() - bytes, loads * 1024);
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_TRUE(has_workers(0));
}

}  // namespace
}  // namespace ferrule::testing
