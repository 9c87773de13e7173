#include "gpu/cuda/memory.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "base/memory.h"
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

[[noreturn]] void fail_to_pin(const std::string& device, std::size_t bytes) {
  fail(ErrorCode::OutOfMemory, "{}: the host is out of memory: {:.1f} MiB could not be pinned",
       device, bytes / kMebibyte);
}

std::shared_ptr<void> allocate_pinned(const Scope& scope, const std::string& device,
                                      std::size_t bytes) {
  void* start = nullptr;
  const Result result = scope.api().cuMemHostAlloc(&start, bytes, 0);
  if (result == Result::OutOfMemory) fail_to_pin(device, bytes);
  scope.check(scope.api().cuMemHostAlloc.name, result);
  return scope.own(Resource::Kind::Pinned, start);
}

/// Memory that the driver may have pinned.
struct Registration {
  Registration(Context& context, std::size_t bytes)
      : context(context.shared_from_this()),
        memory(std::make_unique<std::shared_ptr<std::byte>>(allocate_returnable(bytes))) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  ~Registration() {
    if (start == nullptr || context->release({Resource::Kind::Registered, start})) return;
    // The card may still write to it, and the driver would take the next memory at this address
    // for it.
    [[maybe_unused]] const auto* const leaked = memory.release();
  }

  const std::shared_ptr<Context> context;
  std::unique_ptr<std::shared_ptr<std::byte>> memory;
  void* start = nullptr;  ///< Null unless it is pinned.
};

}  // namespace

std::shared_ptr<std::byte> allocate_registered(Context& context, std::size_t bytes) {
  constexpr unsigned kPortable = 1;
  constexpr auto kNotSupported = static_cast<Result>(801);
  // No page can be pinned twice, so it shares none. This is the largest size of page.
  constexpr int64_t kPage = int64_t{64} << 10;
  const std::size_t whole = checked_add(static_cast<int64_t>(bytes), kPage - 1) / kPage * kPage;
  std::size_t room = whole + kPage;
  const auto registration = std::make_shared<Registration>(context, room);
  void* start = registration->memory->get();
  std::align(kPage, whole, start, room);

  const Scope scope(context);
  const Result result = scope.api().cuMemHostRegister(start, whole, kPortable);
  if (result == Result::OutOfMemory) fail_to_pin(context.name(), bytes);
  if (result != kNotSupported) {
    scope.check(scope.api().cuMemHostRegister.name, result);
    scope.keep({Resource::Kind::Registered, start});
    registration->start = start;
  }
  return {registration, static_cast<std::byte*>(start)};
}

std::shared_ptr<Allocation> Allocation::make(Context& context, Kind kind, std::size_t bytes) {
  const Scope scope(context);
  const bool is_pinned = kind != Kind::Device;
  const auto allocate = is_pinned ? allocate_pinned : allocate_on_card;
  return std::make_shared<Allocation>(context, is_pinned, allocate(scope, context.name(), bytes));
}

std::shared_ptr<Allocation> Allocation::everywhere(Context& context, Kind kind) {
  return std::make_shared<Allocation>(context, kind != Kind::Device, nullptr);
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
