#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "gpu/driver.h"

namespace ferrule::gpu {

/// What a Driver also is, if it can use the memory and the streams that other libraries have on its
/// device. For any number of threads. A null stream is the default one.
class Sharing {
 public:
  /// The memory, which is not empty, as a Range that does not own it. Throws InvalidArgument unless
  /// it is all on this device.
  virtual Range borrow(const void* address, std::size_t bytes) const = 0;

  virtual void* address(const Range& range) const = 0;

  /// The host's memory, which is not empty, as a Range that copies can use and that does not own
  /// it. It has no `memory` unless all of it is pinned, by whichever library.
  virtual Range find_pinned(std::span<const std::byte> host) const = 0;

  /// Pinned memory on the host, of any size but 0. It stays the host's to use as long as it is
  /// held, whatever becomes of the driver.
  virtual std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) const = 0;

  /// Waits for what is on the stream now. `checkpoint` is called meanwhile, and may throw.
  virtual void wait_for(void* stream, const std::function<void()>& checkpoint) const = 0;

  /// Waits for what is on all streams now. That spoils any capture of a graph on the device.
  virtual void wait_for_all() const = 0;

  /// These copy after what is on the stream now, and have ended when they return.
  virtual void write(const Range& to, std::span<const std::byte> from, void* stream) const = 0;
  virtual void read(std::span<std::byte> to, const Range& from, void* stream) const = 0;

 protected:
  ~Sharing() = default;
};

}  // namespace ferrule::gpu
