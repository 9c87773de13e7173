#include "gpu/transfer.h"

#include <algorithm>

#include "base/errors.h"

namespace ferrule::gpu {
namespace {

constexpr std::size_t kMaxStagedBytes = std::size_t{8} << 20;

void copy_and_wait(Queue& queue, const Range& from, const Range& to) {
  const Command copy{.from = from, .to = to};
  queue.submit(queue.record({&copy, 1}, Recording::Use::Once));
  drain(queue);
}

}  // namespace

std::shared_ptr<Memory> allocate_on(Driver& driver, Memory::Kind kind, std::size_t bytes) {
  if (padded(bytes) > driver.limits().allocation_bytes) {
    fail(ErrorCode::OutOfMemory, "{} allocates up to {} bytes in one piece, and {} are needed",
         driver.name(), driver.limits().allocation_bytes, bytes);
  }
  return driver.allocate(kind, padded(bytes));
}

void drain(Queue& queue) {
  while (!queue.wait(kWaitSlice)) {
  }
}

void upload(Driver& driver, Queue& queue, std::span<const std::byte> from, const Range& to) {
  if (to.bytes == 0) return;
  const auto staging =
      allocate_on(driver, Memory::Kind::Upload, std::min(to.bytes, kMaxStagedBytes));
  for (std::size_t done = 0; done < to.bytes; done += kMaxStagedBytes) {
    const std::size_t bytes = std::min(to.bytes - done, kMaxStagedBytes);
    staging->write(0, from.subspan(done, bytes));
    copy_and_wait(queue, {staging, 0, bytes}, {to.memory, to.offset + done, bytes});
  }
}

void download(Driver& driver, Queue& queue, const Range& from, std::span<std::byte> to) {
  if (from.bytes == 0) return;
  const auto staging =
      allocate_on(driver, Memory::Kind::Download, std::min(from.bytes, kMaxStagedBytes));
  for (std::size_t done = 0; done < from.bytes; done += kMaxStagedBytes) {
    const std::size_t bytes = std::min(from.bytes - done, kMaxStagedBytes);
    copy_and_wait(queue, {from.memory, from.offset + done, bytes}, {staging, 0, bytes});
    staging->read(0, to.subspan(done, bytes));
  }
}

}  // namespace ferrule::gpu
