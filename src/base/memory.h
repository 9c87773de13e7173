#pragma once

#include <cstddef>
#include <memory>

#include "ferrule/tensor.h"

namespace ferrule {

/// A cache line, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

/// Uninitialised memory, aligned to kAlignment and never null. Throws OutOfMemory.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

/// The same, but a large block goes back to the system when it is freed, where the heap might keep
/// it. Every such block starts with page faults, so this is for memory that is kept and used again.
std::shared_ptr<std::byte> allocate_returnable(std::size_t bytes);

/// Returnable memory for blocks that are all freed together. Once there are many, small ones share
/// huge pages, from which a run reads them faster. For one thread at a time.
class WeightPool {
 public:
  std::shared_ptr<std::byte> take(std::size_t bytes);

 private:
  std::shared_ptr<std::byte> next_;
  std::size_t left_ = 0;
  std::size_t taken_ = 0;
};

/// An uninitialised tensor in returnable memory, for weights: most are freed once they are packed.
Tensor returnable_tensor(DataType type, Shape shape);

}  // namespace ferrule
