// ONNX Runtime's C interface on the double: what it waits for, and what it copies.
#include <array>

#include "gpu/cuda/double/control.h"
#include "gpu/cuda/support.h"
#include "ort/client.h"

namespace ferrule::ort {
namespace {

using testing::Neighbour;

/// A neighbour's stream that does not take turns with the default one.
struct SideStream {
  SideStream() { cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING); }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;

  ~SideStream() {
    cuStreamSynchronize(handle);
    cuStreamDestroy(handle);
  }

  CUstream handle = nullptr;
};

Held<OrtSession> doubling_on_card(CUstream stream = nullptr) {
  const Held<OrtSessionOptions> options = new_options();
  const std::string number = std::to_string(reinterpret_cast<std::uintptr_t>(stream));
  const char* const key = "user_compute_stream";
  const char* const value = number.c_str();
  ok(api().SessionOptionsAppendExecutionProvider(options, "CUDA", &key, &value, 1));
  return load(doubling().bytes(), options);
}

/// Its output is on the host.
Held<OrtIoBinding> new_binding(OrtSession* session) {
  Held<OrtIoBinding> binding = make(api().ReleaseIoBinding, api().CreateIoBinding, session);
  ok(api().BindOutputToDevice(binding, "y", memory_named("Cpu")));
  return binding;
}

Floats run_bound(OrtSession* session, OrtIoBinding* binding) {
  ok(api().RunWithBinding(session, nullptr, binding));
  return elements(bound_output(binding));
}

Held<OrtValue> one_float_at(const char* memory, void* address) {
  return make(api().ReleaseValue, api().CreateTensorWithDataAsOrtValue, memory_named(memory),
              address, sizeof(float), Shape{1}.data(), 1, element(DataType::Float32));
}

TEST(IoBinding, SynchronizingWaitsForEveryStream) {
  const Held<OrtSession> session = doubling_on_card();
  const Neighbour neighbour(0);
  const SideStream side;
  const Held<OrtIoBinding> binding = new_binding(session);
  ok(api().BindInput(binding, "x", one_float_at("Cuda", neighbour.address())));
  float value = 1;
  for (const auto synchronize : {api().SynchronizeBoundInputs, api().SynchronizeBoundOutputs}) {
    ++value;
    cuMemcpyHtoDAsync(neighbour.memory, &value, sizeof value, side.handle);
    EXPECT_NE(run_bound(session, binding), Floats{2 * value}) << "the double has not held it back";
    ok(synchronize(binding));
    EXPECT_THAT(run_bound(session, binding), ElementsAre(2 * value));
  }
}

TEST(IoBinding, NothingElseWaitsForTheWholeCard) {
  const Held<OrtSession> on_card = doubling_on_card();
  const Held<OrtSession> on_cpu = load(doubling().bytes());
  const Neighbour neighbour(0);
  const SideStream side;
  // The double objects to a call that spoils the capture.
  cuStreamBeginCapture(side.handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  const Held<OrtIoBinding> binding = new_binding(on_card);
  ok(api().BindInput(binding, "x", list_of({1})));
  EXPECT_THAT(run_bound(on_card, binding), ElementsAre(2));
  ok(api().SynchronizeBoundInputs(new_binding(on_cpu)));
  CUgraph graph = nullptr;
  cuStreamEndCapture(side.handle, &graph);
}

TEST(ComputeStream, MayBeFillingAnInputOnTheHost) {
  const Neighbour neighbour(0);
  const SideStream side;
  const Held<OrtSession> session = doubling_on_card(side.handle);
  void* pinned = nullptr;
  cuMemHostAlloc(&pinned, sizeof(float), 0);
  const float value = 4;
  cuMemcpyHtoDAsync(neighbour.memory, &value, sizeof value, side.handle);
  cuMemcpyDtoHAsync(pinned, neighbour.memory, sizeof value, side.handle);
  EXPECT_THAT(elements(run(session, one_float_at("CudaPinned", pinned))), ElementsAre(8));
  cuStreamSynchronize(side.handle);
  cuMemFreeHost(pinned);
}

TEST(IoBinding, UploadsAnInputOnce) {
  const Held<OrtSession> session = doubling_on_card();
  const Held<OrtIoBinding> binding = new_binding(session);
  ok(api().BindInput(binding, "x", list_of({1, 2})));
  const long uploaded = cuda_double_count("bytes uploaded");
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(run_bound(session, binding), ElementsAre(2, 4));
  }
  EXPECT_EQ(cuda_double_count("bytes uploaded"), uploaded);
}

TEST(IoBinding, KeepsItsOwnCopies) {
  const Held<OrtSession> session = doubling_on_card();
  ok(api().BindInput(new_binding(session), "x", list_of({0})));  // It leaves its memory behind.
  const std::array bindings = {new_binding(session), new_binding(session)};
  ok(api().BindInput(bindings[0], "x", list_of({1})));
  ok(api().BindInput(bindings[1], "x", list_of({2})));
  EXPECT_THAT(run_bound(session, bindings[0]), ElementsAre(2));
  EXPECT_THAT(run_bound(session, bindings[1]), ElementsAre(4));
}

TEST(IoBinding, BindingAgainKeepsTheMemoryAndTheGraphs) {
  const Held<OrtSession> session = doubling_on_card();
  Held<OrtIoBinding> binding = new_binding(session);
  const auto serve = [&](int round) {
    for (std::size_t batch = 1; batch <= 8; ++batch) {
      if (batch % 3 == 1) api().ClearBoundInputs(binding);
      if (batch % 3 == 2) {
        binding.reset();
        binding = new_binding(session);
      }
      const auto value = static_cast<float>(round);
      ok(api().BindInput(binding, "x", list_of(Floats(batch * 100, value))));
      EXPECT_EQ(run_bound(session, binding), Floats(batch * 100, 2 * value));
    }
  };
  const auto slow_calls = [] {
    return std::array{cuda_double_count("cuMemAlloc"), cuda_double_count("cuMemFree"),
                      cuda_double_count("cuMemHostAlloc"), cuda_double_count("cuLaunchKernel"),
                      cuda_double_count("cuGraphInstantiateWithFlags")};
  };
  for (int round = 0; round < 3; ++round) serve(round);
  const auto before = slow_calls();
  const long launched = cuda_double_count("cuGraphLaunch");
  serve(3);
  EXPECT_EQ(slow_calls(), before);
  EXPECT_EQ(cuda_double_count("cuGraphLaunch"), launched + 8);
}

}  // namespace
}  // namespace ferrule::ort
