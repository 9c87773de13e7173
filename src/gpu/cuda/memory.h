#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "gpu/cuda/context.h"
#include "gpu/driver.h"

namespace ferrule::gpu::cuda {

/// Memory on the card, or pinned on the host.
class Allocation final : public Memory {
 public:
  static std::shared_ptr<Allocation> make(Context& context, Kind kind, std::size_t bytes);

  /// All of the card's addresses, or all pinned ones, for memory that others own: an offset in it
  /// is an address.
  static std::shared_ptr<Allocation> everywhere(Context& context, Kind kind);

  Allocation(Context& context, bool is_pinned, std::shared_ptr<void> start);

  bool is_pinned() const { return is_pinned_; }
  bool is_borrowed() const { return start_ == nullptr; }

  /// Pinned memory and that of all cards lie in one space, so no two ranges have the same address.
  Address address(std::size_t offset) const;

  void write(std::size_t offset, std::span<const std::byte> bytes) override;
  void read(std::size_t offset, std::span<std::byte> bytes) const override;

 private:
  const std::shared_ptr<Context> context_;
  const bool is_pinned_;
  const std::shared_ptr<void> start_;
};

/// Memory of the process's own, pinned for all cards. Unlike the driver's, it outlasts the context.
std::shared_ptr<std::byte> allocate_registered(Context& context, std::size_t bytes);

inline const Allocation& allocation_of(const Range& range) {
  return static_cast<const Allocation&>(*range.memory);
}

inline Address address_of(const Range& range) { return allocation_of(range).address(range.offset); }

inline void* as_pointer(Address address) { return reinterpret_cast<void*>(address); }

}  // namespace ferrule::gpu::cuda
