#pragma once

#include <memory>

#include "gpu/cuda/context.h"
#include "gpu/sharing.h"

namespace ferrule::gpu::cuda {

class CardSharing : public Sharing {
 public:
  Range borrow(const void* address, std::size_t bytes) const final;
  void* address(const Range& range) const final;
  Range find_pinned(std::span<const std::byte> host) const final;
  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) const final;
  void wait_for(void* stream, const std::function<void()>& checkpoint) const final;
  void wait_for_all() const final { context_->synchronize(); }
  void write(const Range& to, std::span<const std::byte> from, void* stream) const final;
  void read(std::span<std::byte> to, const Range& from, void* stream) const final;

 protected:
  CardSharing(std::shared_ptr<Context> context, int ordinal);
  ~CardSharing() = default;

 private:
  CUstream_st* usable(const Scope& scope, void* stream) const;

  const std::shared_ptr<Context> context_;
  const int ordinal_;
  const std::shared_ptr<Memory> everywhere_;
  const std::shared_ptr<Memory> all_pinned_;
};

}  // namespace ferrule::gpu::cuda
