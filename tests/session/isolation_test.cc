// An isolated session does what any other does.

#include "session/isolation/channel.h"
#include "session/isolation_support.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

FERRULE_DEVICE_SUITE(Isolated);

TEST_P(Isolated, GivesWhatThisProcessGives) {
  const Session here = load(network());
  const Session there(network(), {.device = Session::isolated_device(GetParam()), .isolate = true});
  EXPECT_EQ(here.worker_pid(), std::nullopt);
  EXPECT_TRUE(is_running(there.worker_pid().value()));
  EXPECT_EQ(there.device().description(), here.device().description());
  EXPECT_EQ(describe(there.info().outputs[0]), describe(here.info().outputs[0]));
  EXPECT_EQ(there.info().operators, here.info().operators);

  const auto steps = [](const Session& session) {
    std::vector<std::string> found;
    for (const auto& [node, op, kernel, device, bytes] : session.placements()) {
      found.insert(found.end(), {node, op, kernel, device, std::to_string(bytes)});
    }
    session.run(picture(1), {.profile = [&](const StepProfile& step) {
                  found.insert(found.end(), {step.node, step.kernel, step.shapes});
                }});
    return found;
  };
  EXPECT_EQ(steps(there), steps(here));

  on_threads(4, [&](int thread) {
    const Feeds feeds = picture(thread, 8 + (8 * thread));
    EXPECT_TRUE(same_results(there.run(feeds), here.run(feeds)));
  });
  const std::string last = here.info().outputs.back().name;
  const RunOptions twice{.outputs = {last, last}};
  EXPECT_TRUE(same_results(there.run(picture(1), twice), here.run(picture(1), twice)));
  there.trim();
  EXPECT_TRUE(same_results(there.run(picture(2)), here.run(picture(2))));
}

TEST(Isolation, CarriesTensorsOfEverySizeAroundTheChannelsEdges) {
  ModelBuilder model;
  for (const char* name : {"a", "b"}) {
    model.output(model.node("Neg", {model.input(name, DataType::Float32, {name})}));
  }
  const Session here(model.bytes());
  const Session there(model.bytes(), {.isolate = true});
  constexpr std::int64_t kStraight = isolation::Channel::kStraightBytes / sizeof(float);
  constexpr std::int64_t kRing = isolation::Channel::kRingBytes / sizeof(float);
  Tensor numbers = noise({kStraight + (3 * kRing)}, 1);
  for (const auto& [a, b] : {std::pair<std::int64_t, std::int64_t>{0, 0},
                             {kStraight - 32, 1},
                             {kStraight - 16, 0},
                             {kStraight - 20, kRing},
                             {kRing, 3 * kRing},
                             {kStraight + kRing - 16, 7},
                             {5, kStraight + (2 * kRing) + 3},
                             {1, 0}}) {
    const float* const data = numbers.data<float>().data();
    const Feeds feeds = {{"a", Tensor::view(DataType::Float32, {a}, data)},
                         {"b", Tensor::view(DataType::Float32, {b}, data + 1)}};
    const std::vector<Tensor> expected = here.run(feeds);
    SCOPED_TRACE(std::to_string(a) + " and " + std::to_string(b));
    EXPECT_TRUE(std::ranges::equal(there.run(feeds), expected, same_memory));
    const RunOptions last_only{.outputs = {here.info().outputs[1].name},
                               .profile = [](const StepProfile&) {}};
    EXPECT_TRUE(same_memory(there.run(feeds, last_only).at(0), expected[1]));
  }
}

TEST(Isolation, ErrorsKeepTheirCodesAndTheWorker) {
  const Session session(balloon(), {.memory_limit = 4 << 20, .isolate = true});
  const auto worker = session.worker_pid();
  EXPECT_THAT([&] { session.run({}); }, fails_with(ErrorCode::InvalidArgument, "is missing"));
  EXPECT_THAT([&] { session.run(inflate_to(64)); }, fails_with(ErrorCode::OutOfMemory, "limit"));
  EXPECT_THAT([&] { session.run(inflate_to(1), {.timeout = std::chrono::seconds(0)}); },
              fails_with(ErrorCode::TimedOut, "timeout of 0 s"));
  EXPECT_THAT([&] { session.run_on_device(inflate_to(1), {.outputs = {{"y", {}}}}); },
              fails_with(ErrorCode::Unsupported, "on the host only"));
  EXPECT_THROW(session.run(inflate_to(1), {.profile = [](const StepProfile&) { throw 7; }}), int);
  EXPECT_TRUE(same_results(session.run(inflate_to(1)), Session(balloon()).run(inflate_to(1))));
  EXPECT_EQ(session.worker_pid(), worker);

  EXPECT_THAT([] { Session(balloon(), {.extra_outputs = {"none"}, .isolate = true}); },
              fails_with(ErrorCode::InvalidArgument, "none"));
  EXPECT_THAT([] { Session("no such file.onnx", {.isolate = true}); },
              fails_with(ErrorCode::NotFound, "no such file.onnx"));
  EXPECT_THAT([] { Session::isolated_device("vulkan:99"); },
              fails_with(ErrorCode::DeviceUnavailable, "vulkan:99"));
}

TEST(Isolation, CloseLetsARunFinishAndThenEndsTheWorker) {
  const Session session(network(), {.isolate = true});
  const std::int64_t worker = session.worker_pid().value();
  const Results outputs =
      session.run(picture(1), {.profile = [&](const StepProfile&) { session.close(); }});
  EXPECT_FALSE(is_running(worker));
  EXPECT_FALSE(has_children());
  EXPECT_EQ(session.worker_pid(), std::nullopt);
  EXPECT_THAT([&] { session.run(picture(1)); }, fails_with(ErrorCode::Closed, "closed"));
  EXPECT_TRUE(same_results(outputs, Session(network()).run(picture(1))));
}

TEST(Isolation, TheVariablesChooseItAndItsProgram) {
  set_variable("FERRULE_ISOLATE", "1");
  EXPECT_NE(Session(network()).worker_pid(), std::nullopt);
  set_variable("FERRULE_WORKER", "no such worker");
  EXPECT_THAT([] { Session{network()}; }, fails_with(ErrorCode::NotFound, "no such worker"));
  set_variable("FERRULE_WORKER", nullptr);
  set_variable("FERRULE_ISOLATE", "yes");
  EXPECT_THAT([] { Session{network()}; },
              fails_with(ErrorCode::InvalidArgument, "expected 0 or 1"));
  set_variable("FERRULE_ISOLATE", nullptr);
}

TEST(Isolation, LeavesNoHandleOpen) {
  const auto use = [] { Session(network(), {.isolate = true}).run(picture(1)); };
  use();
  const std::int64_t before = open_descriptors();
  for (int time = 0; time < 3; ++time) use();
  EXPECT_LE(open_descriptors(), before);
}

}  // namespace
}  // namespace ferrule::testing
