// Providers, and memory on their devices. CMakeLists.txt gives the suites Cuda and Dml a device.
#include <cstdlib>
#include <thread>

#include "client.h"

namespace ferrule::ort {
namespace {

using ::testing::AllOf;
using ::testing::Contains;

TEST(Providers, OneThatFailsLeavesTheCpu) {
  const Held<OrtSessionOptions> options = new_options();
  const auto append = [&](const char* name, const char* key, const char* value) {
    return outcome(api().SessionOptionsAppendExecutionProvider(options, name, &key, &value, 1));
  };
  EXPECT_THAT(append("QNN", "a", "b"), HasSubstr("no provider \"QNN\""));
  EXPECT_THAT(append("CUDA", "device_id", "-1"), HasSubstr("device_id: expected a number"));
  EXPECT_THAT(append("CUDA", "use_tf32", "maybe"), HasSubstr("use_tf32: expected 0 or 1"));
  EXPECT_THAT(append("Tensorrt", "device_id", "99"), ::testing::StartsWith("11 "));
  EXPECT_THAT(elements(run(load(doubling().bytes(), options), list_of({1}))), ElementsAre(2));

  ok(api().AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  EXPECT_THAT([&] { load(doubling().bytes(), options); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("no GPU is in use")));
}

TEST(Providers, TheLogSaysWhyOneIsSkipped) {
  const Held<OrtSessionOptions> options = new_options();
  std::vector<std::string> lines;
  ok(api().SetUserLoggingFunction(options, collect_log, &lines));
  ok(api().SetSessionLogSeverityLevel(options, Severity::Warning));
  EXPECT_THAT(outcome(OrtSessionOptionsAppendExecutionProvider_Tensorrt(options, 99)),
              ::testing::StartsWith("11 "));
  load(doubling().bytes(), options);
  EXPECT_THAT(lines, ElementsAre(AllOf(HasSubstr("TensorrtExecutionProvider is skipped: "),
                                       HasSubstr("cuda:99"))));
}

TEST(Providers, OptionsTakeAnyKey) {
  const auto cuda = make(api().ReleaseCUDAProviderOptions, api().CreateCUDAProviderOptions);
  const char* const key = "a_key_of_next_year";
  ok(api().UpdateCUDAProviderOptions(cuda, &key, &kX, 1));
  EXPECT_EQ(taken(get<char*>(api().GetCUDAProviderOptionsAsString, cuda, allocator())),
            "a_key_of_next_year=x");
  int stream = 0;
  ok(api().UpdateCUDAProviderOptionsWithValue(cuda, "user_compute_stream", &stream));
  EXPECT_EQ(get<void*>(api().GetCUDAProviderOptionsByName, cuda, "user_compute_stream"), &stream);
}

std::vector<std::string> available_providers() {
  char** names = nullptr;
  const int count = get<int>(api().GetAvailableProviders, &names);
  std::vector<std::string> copy(names, names + count);
  ok(api().ReleaseAvailableProviders(names, count));
  return copy;
}

/// What the log says about a session with these options.
std::string logged_load(OrtSessionOptions* options) {
  std::vector<std::string> lines;
  ok(api().SetUserLoggingFunction(options, collect_log, &lines));
  ok(api().SetSessionLogSeverityLevel(options, Severity::Info));
  EXPECT_THAT(elements(run(load(doubling().bytes(), options), list_of({1}))), ElementsAre(2));
  return lines.at(0);
}

Held<OrtSessionOptions> options_for(const char* provider, const char* key = "device_id",
                                    const char* value = "0") {
  Held<OrtSessionOptions> options = new_options();
  ok(api().SessionOptionsAppendExecutionProvider(options, provider, &key, &value, 1));
  return options;
}

#if !defined(_WIN32)
TEST(Providers, TheEnvironmentGivesTheDefaultPrecision) {
  const auto with = [](const char* setting) {
    setenv("FERRULE_PRECISION", setting, 1);  // NOLINT(concurrency-mt-unsafe)
    return logged_load(new_options());
  };
  EXPECT_THAT(with("fast"), HasSubstr("at precision fast"));
  EXPECT_THAT(logged_load(options_for("CPU")), HasSubstr("at precision fast"));
  EXPECT_THAT(with("tf32"), HasSubstr("TF32 allowed"));
  EXPECT_THAT(with("float16"), HasSubstr("float16 allowed"));
  EXPECT_THAT([&] { with("Fast"); }, ::testing::ThrowsMessage<std::runtime_error>(
                                         HasSubstr("FERRULE_PRECISION: expected float32")));
  for (const char* plain : {"float32", ""}) {
    EXPECT_THAT(with(plain), ::testing::EndsWith("as CPUExecutionProvider"));
  }
  unsetenv("FERRULE_PRECISION");  // NOLINT(concurrency-mt-unsafe)
}
#endif

/// Registers each listed device in turn. Returns their names in ferrule.
std::vector<std::string> try_listed_devices() {
  const Held<OrtEnv> env = new_env();
  EpDevices devices = nullptr;
  const auto count = get<size_t>(api().GetEpDevices, env, &devices);
  std::vector<std::string> names;
  for (size_t i = 0; i < count; ++i) {
    const OrtEpDevice* const hardware = api().EpDevice_Device(devices[i]);
    names.emplace_back(api().GetKeyValue(api().HardwareDevice_Metadata(hardware), "device"));
    EXPECT_EQ(api().HardwareDevice_Type(hardware) == DeviceKind::Cpu, names.back() == "cpu");

    const Held<OrtSessionOptions> options = new_options();
    ok(api().SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, nullptr,
                                                      nullptr, 0));
    const Held<OrtSession> session = load(doubling().bytes(), options);
    for (const MemoryAccess access : {MemoryAccess::Default, MemoryAccess::Host}) {
      const OrtMemoryInfo* const memory = api().EpDevice_MemoryInfo(devices[i], access);
      new_tensor(element(DataType::Float32), {1},
                 make(api().ReleaseAllocator, api().CreateAllocator, session, memory));
    }
    EXPECT_THAT(logged_load(options), AllOf(HasSubstr("bytes on " + names.back()),
                                            HasSubstr(api().EpDevice_EpName(devices[i]))));
  }
  return names;
}

TEST(Providers, EachListedDeviceRuns) {
  EXPECT_EQ(available_providers().back(), "CPUExecutionProvider");
  EXPECT_EQ(try_listed_devices().back(), "cpu");
}

TEST(Dml, IsVulkan) {
  EXPECT_THAT(available_providers(), Contains("DmlExecutionProvider"));
  EXPECT_THAT(try_listed_devices(), Contains("vulkan:0"));

  const auto* dml =
      static_cast<const OrtDmlApi*>(get<const void*>(api().GetExecutionProviderApi, "DML", 0));
  const Held<OrtSessionOptions> options = new_options();
  const OrtDmlDeviceOptions npu = {.Filter = 2};
  const OrtDmlDeviceOptions gpu = {.Filter = OrtDmlDeviceOptions::kGpus};
  EXPECT_THAT(outcome(dml->SessionOptionsAppendExecutionProvider_DML2(options, &npu)),
              HasSubstr("NPU"));
  EXPECT_THAT(outcome(dml->SessionOptionsAppendExecutionProvider_DML(options, 99)),
              HasSubstr("vulkan:99"));
  ok(dml->SessionOptionsAppendExecutionProvider_DML2(options, &gpu));
  EXPECT_THAT(logged_load(options), HasSubstr("bytes on vulkan:0"));
}

TEST(Dml, ThreadsShareOneSessionWhileOthersHaveTheirOwn) {
  const auto directml = [] {
    Held<OrtSessionOptions> options = new_options();
    ok(OrtSessionOptionsAppendExecutionProvider_DML(options, 0));
    return options;
  };
  EXPECT_THAT(logged_load(directml()), HasSubstr("bytes on vulkan:0"));

  const Held<OrtSession> shared = load(doubling().bytes(), directml());
  std::vector<std::jthread> threads;
  for (size_t thread = 1; thread <= 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (size_t round = 0; round < 10; ++round) {
        const Held<OrtSession> session =
            thread <= 6 ? shared : load(doubling().bytes(), directml());
        const size_t size = (thread * 100) + (round % 3);
        const auto value = static_cast<float>(size + round);
        EXPECT_EQ(elements(run(session, list_of(Floats(size, value)))), Floats(size, 2 * value));
      }
    });
  }
}

TEST(Cuda, IsListedAndChosen) {
  EXPECT_THAT(available_providers(),
              AllOf(Contains("CUDAExecutionProvider"), Contains("TensorrtExecutionProvider")));
  EXPECT_THAT(try_listed_devices(), Contains("cuda:1"));

  const Held<OrtSessionOptions> by_policy = new_options();
  ok(api().SessionOptionsSetEpSelectionPolicy(by_policy, DevicePolicy::PreferGpu));
  EXPECT_THAT(logged_load(by_policy), HasSubstr("bytes on cuda:0"));

  const Held<OrtSessionOptions> cpu_first = options_for("CPU");
  ok(api().SessionOptionsAppendExecutionProvider(cpu_first, "CUDA", nullptr, nullptr, 0));
  EXPECT_THAT(logged_load(cpu_first), HasSubstr("bytes on cpu"));
}

TEST(Cuda, OptionsChooseThePrecision) {
  EXPECT_THAT(logged_load(options_for("CUDA")), HasSubstr("TF32 allowed"));
  EXPECT_THAT(logged_load(options_for("CUDA", "use_tf32", "0")),
              ::testing::Not(HasSubstr("allowed")));
  EXPECT_THAT(logged_load(options_for("Tensorrt", "trt_fp16_enable", "1")),
              HasSubstr("float16 allowed"));
}

#if !defined(_WIN32)
TEST(Cuda, FerrulesVariableReplacesOnlyTheDefaultPrecision) {
  setenv("FERRULE_PRECISION", "fast", 1);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_THAT(logged_load(options_for("CUDA")), HasSubstr("precision fast"));
  EXPECT_THAT(logged_load(options_for("CUDA", "use_tf32", "0")),
              ::testing::Not(HasSubstr("precision fast")));
  EXPECT_THAT(logged_load(options_for("Tensorrt", "trt_fp16_enable", "1")),
              HasSubstr("float16 allowed"));
  setenv("FERRULE_PRECISION", "float32", 1);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_THAT(logged_load(options_for("CUDA")), ::testing::Not(HasSubstr("allowed")));
  unsetenv("FERRULE_PRECISION");  // NOLINT(concurrency-mt-unsafe)
}

TEST(Cuda, TensorRtsVariableCountsWhereThereAreNoOptions) {
  const auto without_options = [](const char* setting) {
    setenv("ORT_TENSORRT_FP16_ENABLE", setting, 1);  // NOLINT(concurrency-mt-unsafe)
    const Held<OrtSessionOptions> options = new_options();
    ok(OrtSessionOptionsAppendExecutionProvider_Tensorrt(options, 0));
    return logged_load(options);
  };
  for (const char* off : {"", "0", "true"}) EXPECT_THAT(without_options(off), HasSubstr("TF32"));
  for (const char* on : {"2", "1"}) EXPECT_THAT(without_options(on), HasSubstr("float16"));
  EXPECT_THAT(logged_load(options_for("Tensorrt")), HasSubstr("TF32"));
  EXPECT_THAT(logged_load(options_for("CUDA")), HasSubstr("TF32"));
  unsetenv("ORT_TENSORRT_FP16_ENABLE");  // NOLINT(concurrency-mt-unsafe)
}
#endif

void copy_tensor(const OrtValue* source, OrtValue* target) {
  ok(api().CopyTensors(new_env(), &source, &target, nullptr, 1));
}

Floats pair_on_card(OrtValue* value) {
  const auto* memory = get<const OrtMemoryInfo*>(api().GetTensorMemoryInfo, value);
  EXPECT_STREQ(get<const char*>(api().MemoryInfoGetName, memory), "Cuda");
  const Held<OrtValue> host = list_of({0, 0});
  copy_tensor(value, host);
  return elements(host);
}

TEST(Cuda, TensorsStayOnTheCard) {
  const Held<OrtSession> session = load(doubling().bytes(), options_for("CUDA"));
  const Held<OrtMemoryInfo> card = memory_named("Cuda");
  auto on_card = make(api().ReleaseAllocator, api().CreateAllocator, session, card);
  const Held<OrtValue> x = new_tensor(element(DataType::Float32), {2}, on_card);
  const auto y = make(api().ReleaseValue, api().CreateTensorWithDataAndDeleterAsOrtValue, on_card,
                      get<void*>(api().AllocatorAlloc, on_card, 8), 8, Shape{2}.data(), 1,
                      element(DataType::Float32));
  char* name = nullptr;
  EXPECT_THAT(outcome(api().SessionGetInputName(session, 0, on_card, &name)),
              HasSubstr("expected an allocator on the host"));
  on_card.reset();
  copy_tensor(list_of({1, 2}), x);
  EXPECT_THAT(elements(run(session, x)), ElementsAre(2, 4));
  EXPECT_THAT(elements(run(load(doubling().bytes()), x)), ElementsAre(2, 4));  // On the CPU.

  const auto binding = make(api().ReleaseIoBinding, api().CreateIoBinding, session);
  ok(api().BindInput(binding, "x", x));
  ok(api().BindOutputToDevice(binding, "y", card));
  ok(api().RunWithBinding(session, nullptr, binding));
  EXPECT_THAT(pair_on_card(bound_output(binding)), ElementsAre(2, 4));

  ok(api().BindInput(binding, "x", bound_output(binding)));
  ok(api().BindOutput(binding, "y", y));
  ok(api().RunWithBinding(session, nullptr, binding));
  EXPECT_THAT(pair_on_card(y), ElementsAre(4, 8));

  ok(api().BindInput(binding, "x", y));  // It is both, like a recurrent state.
  ok(api().RunWithBinding(session, nullptr, binding));
  EXPECT_THAT(pair_on_card(y), ElementsAre(8, 16));

  ok(api().BindInput(binding, "x", list_of({1})));
  EXPECT_THAT(outcome(api().RunWithBinding(session, nullptr, binding)), HasSubstr("float32 [2]"));
}

TEST(Cuda, BindingCopiesAnInputFromTheHostAtOnce) {
  const Held<OrtSession> session = load(doubling().bytes(), options_for("CUDA"));
  const auto binding = make(api().ReleaseIoBinding, api().CreateIoBinding, session);
  const Held<OrtValue> x = list_of({1});
  ok(api().BindInput(binding, "x", x));
  ok(api().BindOutputToDevice(binding, "y", memory_named("CudaPinned")));
  *data_of<float>(x) = 100;
  ok(api().RunWithBinding(session, nullptr, binding));
  EXPECT_THAT(elements(bound_output(binding)), ElementsAre(2));
}

}  // namespace
}  // namespace ferrule::ort
