#pragma once

#include <cuda.h>
#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "ferrule/error.h"

namespace ferrule::testing {

/// The message of the Error that `action` must throw with this code.
inline std::string complaint(ErrorCode code, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  return "nothing was thrown";
}

/// Another library's hold on a card, as PyTorch has: its context is current, and it has a stream.
struct Neighbour {
  explicit Neighbour(int card) : card(card) {
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, card);
    cuCtxPushCurrent(context);
    cuStreamCreate(&stream, 0);
    cuMemAlloc(&memory, kBytes);
  }
  Neighbour(const Neighbour&) = delete;
  Neighbour& operator=(const Neighbour&) = delete;

  ~Neighbour() {
    cuStreamSynchronize(stream);
    cuMemFree(memory);
    cuStreamDestroy(stream);
    cuCtxPopCurrent(&context);
    cuDevicePrimaryCtxRelease(card);
  }

  void* address(std::size_t offset = 0) const { return reinterpret_cast<void*>(memory + offset); }

  static constexpr std::size_t kBytes = 1024;
  const int card;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
};

}  // namespace ferrule::testing
