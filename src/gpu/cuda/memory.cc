#include "gpu/cuda/memory.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/spans.h"

namespace ferrule::gpu::cuda {
namespace {

constexpr double kMebibyte = 1 << 20;

std::shared_ptr<void> allocate_on_card(const Scope& scope, const std::string& device,
                                       std::size_t bytes) {
  Address address = 0;
  const Result result = scope.api().cuMemAlloc(&address, bytes);
  std::size_t free = 0;
  std::size_t total = 0;
  if (result == Result::OutOfMemory && scope.api().cuMemGetInfo(&free, &total) == Result::Success) {
    fail(ErrorCode::OutOfMemory,
         "{} is out of memory: {:.1f} MiB more are needed, and {:.1f} of {:.0f} MiB are free",
         device, bytes / kMebibyte, free / kMebibyte, total / kMebibyte);
  }
  scope.check(scope.api().cuMemAlloc.name, result);
  return scope.own(Resource::Kind::Device, as_pointer(address));
}

std::shared_ptr<void> allocate_pinned(const Scope& scope, const std::string& device,
                                      std::size_t bytes) {
  void* start = nullptr;
  const Result result = scope.api().cuMemHostAlloc(&start, bytes, 0);
  if (result == Result::OutOfMemory) {
    fail(ErrorCode::OutOfMemory, "{}: the host is out of memory: {:.1f} MiB could not be pinned",
         device, bytes / kMebibyte);
  }
  scope.check(scope.api().cuMemHostAlloc.name, result);
  return scope.own(Resource::Kind::Pinned, start);
}

}  // namespace

std::shared_ptr<Allocation> Allocation::make(Context& context, Kind kind, std::size_t bytes) {
  const Scope scope(context);
  const bool is_pinned = kind != Kind::Device;
  const auto allocate = is_pinned ? allocate_pinned : allocate_on_card;
  return std::make_shared<Allocation>(context, is_pinned, allocate(scope, context.name(), bytes));
}

std::shared_ptr<Allocation> Allocation::everywhere(Context& context) {
  return std::make_shared<Allocation>(context, false, nullptr);
}

Allocation::Allocation(Context& context, bool is_pinned, std::shared_ptr<void> start)
    : context_(context.shared_from_this()), is_pinned_(is_pinned), start_(std::move(start)) {}

Address Allocation::address(std::size_t offset) const {
  return reinterpret_cast<Address>(start_.get()) + offset;
}

// Pinned memory goes with the context or the driver, so even a plain copy needs a Scope.
void Allocation::write(std::size_t offset, std::span<const std::byte> bytes) {
  const Scope scope(*context_);
  copy_range(bytes, static_cast<std::byte*>(start_.get()) + offset);
}

void Allocation::read(std::size_t offset, std::span<std::byte> bytes) const {
  const Scope scope(*context_);
  std::copy_n(static_cast<const std::byte*>(start_.get()) + offset, bytes.size(), bytes.begin());
}

}  // namespace ferrule::gpu::cuda
