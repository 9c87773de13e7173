#pragma once

#include <memory>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule::runtime {

/// Makes a context's outputs, in the memory of large ones that their users have let go of. The heap
/// hands such memory back to the system, and each page of the next output would start with a fault.
///
/// For one thread at a time. The tensors may outlive it, and end on any thread. It never holds more
/// than was in use at one time.
class Recycler {
 public:
  /// An uninitialised tensor.
  Tensor make(DataType type, const Shape& shape);

  /// Forgets the memory that it has not lent in the last few runs.
  void end_run() noexcept;

 private:
  struct Block;

  std::shared_ptr<Block> find_or_add(std::size_t bytes);

  std::vector<std::shared_ptr<Block>> blocks_;
};

}  // namespace ferrule::runtime
