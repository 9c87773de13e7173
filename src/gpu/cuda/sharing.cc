#include "gpu/cuda/sharing.h"

#include <array>
#include <utility>

#include "base/errors.h"
#include "gpu/cuda/memory.h"

namespace ferrule::gpu::cuda {
namespace {

/// What the driver knows of an address. For one that it does not know, `type` is 0.
struct PointerInfo {
  MemoryType type = {};
  int ordinal = 0;
  Address start = 0;  ///< Of the allocation, or of the reserved addresses that it is mapped in.
  std::size_t size = 0;
  unsigned long long is_mapped = 0;  ///< The driver writes a boolean of no stated size.
};

PointerInfo locate(const Scope& scope, Address address) {
  PointerInfo found;
  std::array asked = {PointerAttribute::MemoryType, PointerAttribute::DeviceOrdinal,
                      PointerAttribute::RangeStart, PointerAttribute::RangeSize,
                      PointerAttribute::Mapped};
  std::array<void*, asked.size()> answers = {&found.type, &found.ordinal, &found.start, &found.size,
                                             &found.is_mapped};
  const Result result =
      scope.api().cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address);
  if (result == Result::InvalidValue) return {};
  scope.check(scope.api().cuPointerGetAttributes.name, result);
  return found;
}

}  // namespace

CardSharing::CardSharing(std::shared_ptr<Context> context, int ordinal)
    : context_(std::move(context)),
      ordinal_(ordinal),
      everywhere_(Allocation::everywhere(*context_, Memory::Kind::Device)),
      all_pinned_(Allocation::everywhere(*context_, Memory::Kind::Upload)) {}

Range CardSharing::borrow(const void* address, std::size_t bytes) const {
  const Scope scope(*context_);
  const std::string& name = context_->name();
  const auto first = reinterpret_cast<Address>(address);
  const PointerInfo found = locate(scope, first);
  if (found.type != MemoryType::Device || found.is_mapped == 0) {
    invalid("expected an address on {}, got {}, which is {}", name, address,
            found.type == MemoryType::Host ? "pinned on the host" : "on the host or freed");
  }
  if (found.ordinal != ordinal_) {
    invalid("expected an address on {}, got {} on cuda:{}", name, address, found.ordinal);
  }
  const std::size_t room = found.size - (first - found.start);
  if (bytes > room) {
    invalid("expected {} bytes at {} on {}, but the allocation ends after {}", bytes, address, name,
            room);
  }
  if (locate(scope, first + bytes - 1).is_mapped == 0) {
    invalid("expected {} bytes at {} on {}, but the last are not mapped", bytes, address, name);
  }
  return {everywhere_, first, bytes};
}

void* CardSharing::address(const Range& range) const { return as_pointer(address_of(range)); }

Range CardSharing::find_pinned(std::span<const std::byte> host) const {
  const Scope scope(*context_);
  const auto address = reinterpret_cast<Address>(host.data());
  const PointerInfo first = locate(scope, address);
  if (first.type != MemoryType::Host) return {};
  const PointerInfo last = locate(scope, address + host.size() - 1);
  if (last.type != MemoryType::Host || last.start != first.start) return {};
  return {all_pinned_, address, host.size()};
}

std::shared_ptr<std::byte> CardSharing::allocate_pinned(std::size_t bytes) const {
  return allocate_registered(*context_, bytes);
}

CUstream_st* CardSharing::usable(const Scope& scope, void* stream) const {
  auto* const handle = static_cast<CUstream_st*>(stream);
  CaptureStatus status = CaptureStatus::None;
  const Result result = scope.api().cuStreamIsCapturing(handle, &status);
  if (result == Result::StreamCaptureImplicit || status != CaptureStatus::None) {
    invalid(
        "the stream is being captured into a graph, and ferrule's work cannot be a part of one");
  }
  scope.check(scope.api().cuStreamIsCapturing.name, result);
  return handle;
}

void CardSharing::wait_for(void* stream, const std::function<void()>& checkpoint) const {
  // An event, because other threads may keep the stream itself busy for ever.
  std::shared_ptr<CUevent_st> event;
  {
    const Scope scope(*context_);
    CUstream_st* const handle = usable(scope, stream);
    event = scope.make_event(kEventDisableTiming);
    const Result result = scope.api().cuEventRecord(event.get(), handle);
    if (result == Result::InvalidHandle) {
      invalid("stream {} is not one of the primary context of {}", stream, context_->name());
    }
    scope.check(scope.api().cuEventRecord.name, result);
  }
  const auto has_ended = [&] {
    if (Scope(*context_).has_ended(&Api::cuEventQuery, event.get())) return true;
    checkpoint();
    return false;
  };
  poll(has_ended, Clock::now(), Clock::time_point::max());
}

void CardSharing::write(const Range& to, std::span<const std::byte> from, void* stream) const {
  wait_for(stream, [] {});
  const Scope scope(*context_);
  auto* const handle = static_cast<CUstream_st*>(stream);
  scope.call(&Api::cuMemcpyHtoDAsync, address_of(to), from.data(), from.size(), handle);
  scope.call(&Api::cuStreamSynchronize, handle);
}

void CardSharing::read(std::span<std::byte> to, const Range& from, void* stream) const {
  wait_for(stream, [] {});
  const Scope scope(*context_);
  auto* const handle = static_cast<CUstream_st*>(stream);
  scope.call(&Api::cuMemcpyDtoHAsync, to.data(), address_of(from), to.size(), handle);
  scope.call(&Api::cuStreamSynchronize, handle);
}

}  // namespace ferrule::gpu::cuda
