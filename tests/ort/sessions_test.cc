// Sessions, their runs, and the orders in which things may go.
#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <thread>

#include "client.h"

namespace ferrule::ort {
namespace {

using testing::Proto;

Held<OrtRunOptions> new_run_options() {
  return make(api().ReleaseRunOptions, api().CreateRunOptions);
}

TEST(Sessions, LoadFromAPathAndDescribeTheModel) {
  ModelBuilder model = doubling();
  model.model.add(2, "maker").add(5, 12).add(14, Proto().add(1, "task").add(2, "double"));
  const std::filesystem::path path = ::testing::TempDir() + "ferrule-ort-é.onnx";
  const Bytes bytes = model.bytes();
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  auto session = make(api().ReleaseSession, api().CreateSession, new_env(), path.c_str(), nullptr);
  std::filesystem::remove(path);

  EXPECT_THAT(elements(run(session, list_of({1, 2}))), ElementsAre(2, 4));
  EXPECT_EQ(get<size_t>(api().SessionGetInputCount, session), 1U);
  EXPECT_EQ(taken(get<char*>(api().SessionGetOutputName, session, 0, allocator())), "y");
  EXPECT_THROW(get<char*>(api().SessionGetOutputName, session, 1, allocator()), std::runtime_error);

  const auto about = make(api().ReleaseModelMetadata, api().SessionGetModelMetadata, session);
  session.reset();
  const auto look_up = [&](const char* key) {
    return get<char*>(api().ModelMetadataLookupCustomMetadataMap, about, allocator(), key);
  };
  EXPECT_EQ(taken(get<char*>(api().ModelMetadataGetProducerName, about, allocator())), "maker");
  EXPECT_EQ(get<int64_t>(api().ModelMetadataGetVersion, about), 12);
  EXPECT_EQ(taken(look_up("task")), "double");
  EXPECT_EQ(look_up("names"), nullptr);
  char** keys = nullptr;
  ASSERT_EQ(get<int64_t>(api().ModelMetadataGetCustomMetadataMapKeys, about, allocator(), &keys),
            1);
  EXPECT_EQ(taken(keys[0]), "task");
  ok(api().AllocatorFree(allocator(), static_cast<void*>(keys)));

  OrtSession* out = nullptr;
  EXPECT_EQ(outcome(api().CreateSession(new_env(), path.c_str(), nullptr, &out))[0], '3');
  EXPECT_EQ(outcome(api().CreateSessionFromArray(new_env(), "<html>", 6, nullptr, &out))[0], '7');
}

TEST(Sessions, ListAndTakeTheWeightsThatMayBeFed) {
  ModelBuilder model = doubling();
  model.constant(Tensor::from<float>({1}, {4}), "x");
  const auto session = load(model.bytes());
  EXPECT_EQ(get<size_t>(api().SessionGetInputCount, session), 0U);
  ASSERT_EQ(get<size_t>(api().SessionGetOverridableInitializerCount, session), 1U);
  EXPECT_EQ(taken(get<char*>(api().SessionGetOverridableInitializerName, session, 0, allocator())),
            "x");
  const auto info =
      make(api().ReleaseTypeInfo, api().SessionGetOverridableInitializerTypeInfo, session, 0);
  const auto* tensor = get<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, info);
  EXPECT_EQ(get<size_t>(api().GetDimensionsCount, tensor), 1U);
  EXPECT_THAT(elements(run(session, list_of({1, 2}))), ElementsAre(2, 4));
}

TEST(Sessions, OptionsAreCopiedAndReadBack) {
  Held<OrtSessionOptions> options = new_options();
  ok(api().AddSessionConfigEntry(options, "key", "value"));
  EXPECT_THAT(outcome(api().AddSessionConfigEntry(options, "", "value")), HasSubstr("empty"));
  ok(api().SessionOptionsSetLoadCancellationFlag(options, true));
  options = make(api().ReleaseSessionOptions, api().CloneSessionOptions, options);

  std::array<char, 6> text{};
  size_t size = 5;
  EXPECT_THAT(outcome(api().GetSessionConfigEntry(options, "key", text.data(), &size)),
              HasSubstr("room for 6"));
  ok(api().GetSessionConfigEntry(options, "key", text.data(), &size));
  EXPECT_STREQ(text.data(), "value");
  EXPECT_THAT(outcome(api().SetSessionGraphOptimizationLevel(options, OptimizationLevel{4})),
              HasSubstr("got 4"));
  const Bytes model = doubling().bytes();
  OrtSession* out = nullptr;
  EXPECT_EQ(
      outcome(api().CreateSessionFromArray(new_env(), model.data(), model.size(), options, &out)),
      "12 CreateSessionFromArray: the load was cancelled");
}

TEST(Sessions, SaveAModelThatLoadsAgain) {
  const std::filesystem::path path = ::testing::TempDir() + "ferrule-ort-optimised.onnx";
  const Held<OrtSessionOptions> options = new_options();
  ok(api().SetOptimizedModelFilePath(options, path.c_str()));
  load(doubling().bytes(), options);
  auto session = make(api().ReleaseSession, api().CreateSession, new_env(), path.c_str(), options);
  std::filesystem::remove(path);
  EXPECT_THAT(elements(run(session, list_of({1}))), ElementsAre(2));
}

TEST(Sessions, KeepToAnOverriddenDimension) {
  const Held<OrtSessionOptions> options = new_options();
  ok(api().AddFreeDimensionOverrideByName(options, "n", 2));
  const Held<OrtSession> session = load(doubling().bytes(), options);
  const auto info = make(api().ReleaseTypeInfo, api().SessionGetOutputTypeInfo, session, 0);
  const auto* tensor = get<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, info);
  EXPECT_EQ(get<size_t>(api().GetTensorShapeElementCount, tensor), 2U);
  EXPECT_THAT(elements(run(session, list_of({1, 2}))), ElementsAre(2, 4));
  EXPECT_THROW(run(session, list_of({1})), std::runtime_error);
}

TEST(Logs, SayWhatRunsUntilTheirOwnerGoes) {
  std::vector<std::string> lines;
  auto env = make(api().ReleaseEnv, api().CreateEnvWithCustomLogger, collect_log, &lines,
                  Severity::Info, "app");
  const Held<OrtSession> session = load(doubling().bytes(), nullptr, env);
  run(session, list_of({1}));
  ok(api().UpdateEnvWithCustomLogLevel(env, Severity::Verbose));
  run(session, list_of({1}));
  env.reset();
  run(session, list_of({1}));
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_THAT(lines[0], HasSubstr("bytes on cpu"));
  EXPECT_THAT(lines[1], HasSubstr("app: ran on cpu"));

  lines.clear();
  const Held<OrtSessionOptions> options = new_options();
  ok(api().SetUserLoggingFunction(options, collect_log, &lines));
  ok(api().SetSessionLogId(options, "own"));
  ok(api().SetSessionLogSeverityLevel(options, Severity::Warning));
  ok(api().SetOptimizedModelFilePath(options, std::filesystem::path("best.ort").c_str()));
  load(doubling().bytes(), options);
  EXPECT_THAT(lines,
              ElementsAre("own: best.ort is not written: ferrule does not write the .ort format"));
}

TEST(Runs, WriteIntoTheCallersTensor) {
  const Held<OrtSession> session = load(doubling().bytes());
  const Held<OrtValue> x = list_of({1, 2});
  OrtValue* y = x;
  ok(run_into(y, session, x));
  EXPECT_EQ(y, x.get());
  EXPECT_THAT(elements(x), ElementsAre(2, 4));
  EXPECT_EQ(outcome(run_into(y, session, list_of({1}))),
            "2 Run: output \"y\" is float32 [1], but the tensor given for it is float32 [2]");
}

TEST(Runs, TakeOneElementOfAnyShapeForAScalar) {
  ModelBuilder model;
  model.named_node("Neg", {model.input("x", DataType::Float32, {})}, {"y"});
  model.output("y");
  const Held<OrtSession> session = load(model.bytes());
  EXPECT_THAT(elements(run(session, list_of({3}))), ElementsAre(-3));
  OrtValue* y = nullptr;
  EXPECT_THAT(outcome(run_into(y, session, list_of({1, 2}))), HasSubstr("expected float32 []"));
}

TEST(Runs, RefuseBadInputsAndLeaveTheSlotsEmpty) {
  const Held<OrtSession> session = load(doubling().bytes());
  OrtValue* y = nullptr;
  EXPECT_EQ(outcome(run_into(y, session, list_of<int64_t>({1}))),
            "2 Run: input \"x\": expected float32 [n], got int64 [1]");
  EXPECT_EQ(outcome(run_into(y, session, nullptr)), "2 Run: number 0 of the inputs is null");
  EXPECT_THAT(outcome(api().Run(session, nullptr, nullptr, nullptr, 0, &kX, 1, &y)),
              HasSubstr("no output \"x\""));
  EXPECT_EQ(y, nullptr);
}

/// Collects what asynchronous runs report.
struct Reports {
  static void add(void* user, OrtValue** /*outputs*/, size_t count, OrtStatus* status) {
    Reports& self = *static_cast<Reports*>(user);
    const std::scoped_lock lock(self.mutex);
    self.lines.push_back(status == nullptr ? std::to_string(count) : outcome(status));
    self.changed.notify_all();
  }

  void start(OrtSession* session, const OrtValue* x, OrtValue*& y, OrtRunOptions* options) {
    ok(api().RunAsync(session, options, &kX, &x, 1, &kY, 1, &y, add, this));
  }

  void await(size_t count) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return lines.size() == count; });
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::string> lines;
};

TEST(Runs, AsynchronousOnesOutliveAllThatTheyWereGiven) {
  Reports reports;
  std::array<OrtValue*, 50> outputs{};
  Held<OrtSession> session = load(doubling().bytes());
  for (size_t i = 0; i < outputs.size(); ++i) {
    reports.start(session, list_of({static_cast<float>(i)}), outputs[i], new_run_options());
  }
  session.reset();
  reports.await(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    ASSERT_EQ(reports.lines[i], "1");
    EXPECT_THAT(elements(Held<OrtValue>(outputs[i], api().ReleaseValue)), ElementsAre(2 * i));
  }
}

TEST(Sessions, TheCancellationFlagStopsALoad) {
  const Held<OrtSessionOptions> options = new_options();
  const Bytes model = doubling().bytes();
  ok(api().SessionOptionsSetLoadCancellationFlag(options, true));
  OrtSession* out = nullptr;
  EXPECT_THAT(
      outcome(api().CreateSessionFromArray(new_env(), model.data(), model.size(), options, &out)),
      ::testing::StartsWith("12"));
  ok(api().SessionOptionsSetLoadCancellationFlag(options, false));
  EXPECT_THAT(elements(run(load(model, options), list_of({1}))), ElementsAre(2));
}

/// Negates a float x times.
Bytes counting_loop() {
  ModelBuilder model;
  ModelBuilder body = model.body();
  body.input("i", DataType::Int64, {});
  body.output(body.node("Identity", {body.input("go", DataType::Bool, {})}), DataType::Bool);
  body.output(body.node("Neg", {body.input("v", DataType::Float32, {})}));
  model.named_node("Loop", {model.input("x", DataType::Int64, {1}), "", model.scalar(1)}, {"y"},
                   {{"body", body.graph}});
  model.output("y");
  return model.bytes();
}

TEST(Runs, StopWhenTerminated) {
  const Held<OrtSession> session = load(counting_loop());
  const Held<OrtRunOptions> options = new_run_options();
  Reports reports;
  OrtValue* y = nullptr;
  reports.start(session, list_of<int64_t>({INT64_MAX}), y, options);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Most often, it has begun by now.
  ok(api().RunOptionsSetTerminate(options));
  reports.await(1);
  EXPECT_THAT(reports.lines[0], HasSubstr("terminate flag"));
  EXPECT_THAT(outcome(run_into(y, session, list_of<int64_t>({0}), options)),
              HasSubstr("terminate"));
  ok(api().RunOptionsUnsetTerminate(options));
  EXPECT_THAT(elements(run(session, list_of<int64_t>({3}), options)), ElementsAre(-1));
}

TEST(Runs, OfOneSessionDelayNoOthers) {
  const Held<OrtSession> busy = load(counting_loop());
  const Held<OrtRunOptions> options = new_run_options();
  Reports endless;
  std::vector<OrtValue*> outputs(std::thread::hardware_concurrency() + 2);
  for (OrtValue*& y : outputs) endless.start(busy, list_of<int64_t>({INT64_MAX}), y, options);

  Reports quick;
  OrtValue* y = nullptr;
  quick.start(load(doubling().bytes()), list_of({1}), y, nullptr);
  quick.await(1);
  EXPECT_THAT(elements(Held<OrtValue>(y, api().ReleaseValue)), ElementsAre(2));
  ok(api().RunOptionsSetTerminate(options));
  endless.await(outputs.size());
}

TEST(Runs, AreProfiled) {
  const Held<OrtSessionOptions> options = new_options();
  ok(api().EnableProfiling(options, std::filesystem::path(::testing::TempDir() + "trace").c_str()));
  const Held<OrtSession> session = load(doubling().bytes(), options);
  run(session, list_of({1}));
  const std::string name = taken(get<char*>(api().SessionEndProfiling, session, allocator()));
  std::string trace;
  std::getline(std::ifstream(name), trace, '\0');
  std::filesystem::remove(name);
  EXPECT_THAT(trace, HasSubstr(R"("name":"model_run")"));
  EXPECT_THAT(trace, HasSubstr(R"("name":"y_kernel_time")"));
  EXPECT_EQ(taken(get<char*>(api().SessionEndProfiling, session, allocator())), "");
}

TEST(Bindings, FollowTheirInputsAndKeepEarlierResults) {
  const Held<OrtSession> session = load(doubling().bytes());
  const auto binding = make(api().ReleaseIoBinding, api().CreateIoBinding, session);
  const Held<OrtValue> x = list_of({1});
  ok(api().BindInput(binding, "x", x));
  ok(api().BindOutputToDevice(binding, "y", memory_named("Cuda")));  // The session has none.
  EXPECT_EQ(get<int>(api().HasValue, bound_output(binding)), 0);

  *data_of<float>(x) = 5;
  ok(api().RunWithBinding(session, nullptr, binding));
  const Held<OrtValue> first = bound_output(binding);
  ok(api().BindInput(binding, "x", list_of({1, 2})));
  ok(api().RunWithBinding(session, nullptr, binding));
  EXPECT_THAT(elements(bound_output(binding)), ElementsAre(2, 4));
  EXPECT_THAT(elements(first), ElementsAre(10));

  const Held<OrtValue> y = list_of({0, 0});
  ok(api().BindOutput(binding, "y", y));
  ok(api().RunWithBinding(session, nullptr, binding));
  EXPECT_THAT(elements(y), ElementsAre(2, 4));

  char* names = nullptr;
  size_t* sizes = nullptr;
  ASSERT_EQ(get<size_t>(api().GetBoundOutputNames, binding, allocator(), &names, &sizes), 1U);
  EXPECT_EQ(taken(names).substr(0, sizes[0]), "y");
  ok(api().AllocatorFree(allocator(), sizes));

  api().ClearBoundInputs(binding);
  EXPECT_THAT(outcome(api().RunWithBinding(session, nullptr, binding)), HasSubstr("is missing"));
  api().ClearBoundOutputs(binding);
  EXPECT_THAT(outcome(api().RunWithBinding(session, nullptr, binding)), HasSubstr("one output"));
}

TEST(Lifetimes, AnyOrderOnAnyThread) {
  const Bytes model = doubling().bytes();
  std::array order = {0, 1, 2, 3, 4};
  do {
    Held<OrtEnv> env = new_env();
    Held<OrtSessionOptions> options = new_options();
    Held<OrtSession> session = load(model, options, env);
    auto binding = make(api().ReleaseIoBinding, api().CreateIoBinding, session);
    Held<OrtValue> x = list_of({3});
    ok(api().BindInput(binding, "x", x));
    ok(api().BindOutputToDevice(binding, "y", memory_named("Cpu")));
    const Held<OrtValue> y = run(session, x);

    std::array<std::shared_ptr<void>, 5> owners = {env, options, session, binding, x};
    OrtSession* const raw_session = session;
    OrtIoBinding* const raw_binding = binding;
    env = {}, options = {}, session = {}, binding = {}, x = {};
    for (const int next : order) {
      std::thread([&] { owners[next].reset(); }).join();
      if (!owners[2] || !owners[3]) continue;
      ok(api().RunWithBinding(raw_session, nullptr, raw_binding));
      ASSERT_THAT(elements(bound_output(raw_binding)), ElementsAre(6));
    }
    ASSERT_THAT(elements(y), ElementsAre(6));
  } while (std::ranges::next_permutation(order).found);
}

TEST(Lifetimes, ThreadsShareASession) {
  const Held<OrtSession> session = load(doubling().bytes());
  std::vector<std::jthread> threads;
  for (size_t size = 1; size <= 8; ++size) {
    threads.emplace_back([&session, size] {
      const auto value = static_cast<float>(size);
      for (int i = 0; i < 50; ++i) {
        EXPECT_EQ(elements(run(session, list_of(Floats(size, value)))), Floats(size, 2 * value));
      }
    });
  }
}

#if defined(__GNUC__)
OrtEnv* env_at_exit = nullptr;
OrtSession* session_at_exit = nullptr;

/// Runs from .fini_array, after static destructors, as Rust's `ort` does.
[[gnu::destructor]] void use_at_exit() {
  if (session_at_exit == nullptr) return;
  api().ReleaseEnv(env_at_exit);
  const bool right = elements(run(session_at_exit, list_of({1}))) == Floats{2};
  api().ReleaseSession(session_at_exit);
  std::_Exit(right ? 42 : 1);
}

TEST(Lifetimes, AfterStaticDestructors) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave = [] {
    const Bytes model = doubling().bytes();
    ok(api().CreateEnv(Severity::Warning, "", &env_at_exit));
    ok(api().CreateSessionFromArray(env_at_exit, model.data(), model.size(), nullptr,
                                    &session_at_exit));
    std::exit(0);
  };
  EXPECT_EXIT(leave(), ::testing::ExitedWithCode(42), "^$");
}
#endif

}  // namespace
}  // namespace ferrule::ort
