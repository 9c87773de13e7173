// Shows that each of the double's checks can fail.
#include <cuda.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "gpu/cuda/double/control.h"
#include "gpu/cuda/emulator.h"
#include "gpu/cuda/images.h"

namespace {

using ferrule::gpu::cuda::Image;

/// A program that uses the driver rightly, on the first card.
struct Client {
  Client() {
    cuda_double_reset(12080, 86, 90);
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuDevicePrimaryCtxRetain(&other_context, 1);
    cuCtxPushCurrent(context);
    cuStreamCreate(&stream, 0);
    cuMemAlloc(&memory, 256);
    cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 256, 0);
    cuGraphCreate(&graph, 0);
    cuModuleLoadData(&module, image.data);
    cuModuleGetFunction(&function, module, ("ferrule_" + std::string(image.variant)).c_str());
  }

  static const Image& portable_image() {
    for (const Image& each : ferrule::gpu::cuda::embedded_images()) {
      if (each.kind == Image::Kind::Ptx) return each;
    }
    std::abort();
  }

  void upload(std::size_t bytes = 256) const { cuMemcpyHtoDAsync(memory, pinned, bytes, stream); }

  void launch(unsigned blocks_down, unsigned threads, CUdeviceptr origin) const {
    CUdeviceptr arguments[72] = {origin};
    void* list[] = {arguments};
    cuLaunchKernel(function, 1, blocks_down, 1, threads, 1, 1, 0, stream, list, nullptr);
  }

  CUgraphNode add_copy(const CUgraphNode* after, std::size_t count) const {
    const CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                .srcHost = pinned,
                                .srcPitch = 4,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = memory,
                                .dstPitch = 4,
                                .WidthInBytes = 4,
                                .Height = 1,
                                .Depth = 1};
    CUgraphNode node = nullptr;
    cuGraphAddMemcpyNode(&node, graph, after, count, &copy, context);
    return node;
  }

  const Image& image = portable_image();
  CUcontext context = nullptr;
  CUcontext other_context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  char* pinned = nullptr;
  CUgraph graph = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
};

struct Offence {
  const char* complaint;
  void (*commit)(Client& client);
};

constexpr Offence kOffences[] = {
    {"no context is current", [](Client& c) { cuCtxPopCurrent(&c.context), c.upload(); }},
    {"memory of another context", [](Client& c) { cuCtxPushCurrent(c.other_context), c.upload(); }},
    {"handle of another context",
     [](Client& c) { cuCtxPushCurrent(c.other_context), cuStreamQuery(c.stream); }},
    {"no longer, valid", [](Client& c) { cuStreamDestroy(c.stream), c.upload(); }},
    {"not the start of an allocation", [](Client& c) { cuMemFree(c.memory), cuMemFree(c.memory); }},
    {"past the end", [](Client& c) { c.upload(257); }},
    {"memory is in use", [](Client& c) { c.upload(), cuMemFree(c.memory); }},
    {"memory is in use", [](Client& c) { c.upload(), cuMemFreeHost(c.pinned); }},
    {"host has written", [](Client& c) { c.upload(), ++*c.pinned, cuStreamSynchronize(c.stream); }},
    {"stream has work in flight", [](Client& c) { c.upload(), cuStreamDestroy(c.stream); }},
    {"module is in use",
     [](Client& c) { c.launch(1, c.image.threads, c.memory), cuModuleUnload(c.module); }},
    {"goes before what was made in it", [](Client&) { cuDevicePrimaryCtxRelease(0); }},
    {"is not retained",
     [](Client&) { cuDevicePrimaryCtxRelease(1), cuDevicePrimaryCtxRelease(1); }},
    {"grid outside", [](Client& c) { c.launch(65536, c.image.threads, c.memory); }},
    {"block of another size", [](Client& c) { c.launch(1, c.image.threads + 1, c.memory); }},
    {"outside every allocation", [](Client& c) { c.launch(1, c.image.threads, c.memory + 256); }},
    {"spoils a capture",
     [](Client& c) {
       cuStreamBeginCapture(c.stream, CU_STREAM_CAPTURE_MODE_GLOBAL), cuMemAlloc(&c.memory, 1);
     }},
    {"is being captured",
     [](Client& c) {
       cuStreamBeginCapture(c.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
       cuMemcpyHtoDAsync(c.memory, c.pinned, 1, nullptr);
     }},
    {"listed twice",
     [](Client& c) {
       CUgraphNode first = c.add_copy(nullptr, 0);
       const CUgraphNode twice[] = {first, first};
       c.add_copy(twice, 2);
     }},
    {"node of another graph",
     [](Client& c) {
       CUgraphNode foreign = c.add_copy(nullptr, 0);
       cuGraphCreate(&c.graph, 0), c.add_copy(&foreign, 1);
     }},
    {"outside every allocation",
     [](Client& c) {
       CUgraphExec executable = nullptr;
       c.add_copy(nullptr, 0), cuGraphInstantiateWithFlags(&executable, c.graph, 0);
       cuMemFree(c.memory), cuGraphLaunch(executable, c.stream);
     }},
    {"in flight when the driver shuts down", [](Client& c) { c.upload(), std::exit(0); }},
    {"never released", [](Client&) { setenv("CUDA_DOUBLE_EXPECT_RELEASE", "1", 1), std::exit(0); }},
    {"after a fork",
     [](Client& c) {
       if (fork() == 0) c.upload();
       int status = 0;
       wait(&status);
       if (WIFSIGNALED(status)) std::abort();
     }},
};

// Death tests run first, and so fork a process that has not used the double yet.
TEST(CudaDoubleDeathTest, ObjectsToEachOffence) {
  EXPECT_DEATH(cuDeviceGetCount(nullptr), "before cuInit");
  for (const Offence& offence : kOffences) {
    const auto offend = [&] {
      Client client;
      offence.commit(client);
    };
    EXPECT_DEATH(offend(), offence.complaint) << offence.complaint;
  }
}

void run_one_block(void (*run_thread)(const void*)) {
  alignas(16) const char memory[32] = {};
  const emulator::Bounds bounds = {memory, memory + sizeof memory};
  const emulator::Shared* const none = nullptr;
  emulator::run({"offender", 80, 64, 0, run_thread, &none}, {1, 1, 1}, nullptr, &bounds);
}

TEST(CudaDoubleDeathTest, ObjectsToEachFaultOfAKernel) {
  using namespace emulator;
  EXPECT_DEATH(run_one_block([](const void*) { position.thread.x < 32 ? meet_block() : void(); }),
               "some threads reached a barrier");
  EXPECT_DEATH(run_one_block([](const void*) { lane() != 0 ? void(gather(1)) : void(); }),
               "some lanes");
  EXPECT_DEATH(run_one_block([](const void*) { check_access(0, position.bounds->end, 4); }),
               "outside its allocation");
  EXPECT_DEATH(run_one_block([](const void*) { check_access(0, position.bounds->begin + 4, 16); }),
               "misaligned");
}

}  // namespace
