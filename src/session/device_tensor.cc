#include "ferrule/device_tensor.h"

#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "gpu/device.h"
#include "session/boundary.h"
#include "session/device_run.h"
#include "session/isolation/probe.h"

namespace ferrule {
namespace {

/// Throws for a tensor that cannot lie on the device.
std::size_t bytes_on_card(bool is_card, const Device& device, DataType type, const Shape& shape) {
  if (!is_card) {
    unsupported("only a CUDA card can hold tensors for its caller, and this is {}", device.name());
  }
  if (type == DataType::String || element_size(type) == 0) {
    unsupported("a tensor on a card holds numbers, and this is {}", describe(type));
  }
  return checked_multiply(element_count(shape), static_cast<int64_t>(element_size(type)));
}

}  // namespace

Tensor pinned_tensor(const Device& device, DataType type, Shape shape) {
  return session::at_boundary([&] {
    if (type == DataType::String || element_size(type) == 0) {
      unsupported("a pinned tensor holds numbers, and this is {}", describe(type));
    }
    const auto card = gpu::sharing_of(Session::back_end(device));
    const std::size_t bytes =
        checked_multiply(element_count(shape), static_cast<int64_t>(element_size(type)));
    if (card == nullptr || bytes == 0) return Tensor::uninitialized(type, std::move(shape));
    const std::shared_ptr<std::byte> memory = card->allocate_pinned(bytes);
    return Tensor::view(type, std::move(shape), memory.get(), memory);
  });
}

DeviceTensor::DeviceTensor(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::shared_ptr<const gpu::Sharing> DeviceTensor::card_of(const Device& device) {
  if (isolation::is_stand_in(Session::back_end(device))) {
    unsupported("{} is isolated in workers, so this process cannot hold tensors on it",
                device.name());
  }
  return gpu::sharing_of(Session::back_end(device));
}

DeviceTensor DeviceTensor::uninitialized(const Device& device, DataType type, Shape shape) {
  return session::at_boundary([&] {
    constexpr int64_t kGranule = 256;
    const auto card = card_of(device);
    const std::size_t bytes = bytes_on_card(card != nullptr, device, type, shape);
    if (bytes == 0) return view(device, type, std::move(shape), nullptr);
    const auto memory =
        gpu::driver_of(Session::back_end(device))
            ->allocate(gpu::Memory::Kind::Device, round_up(static_cast<int64_t>(bytes), kGranule));
    return view(device, type, std::move(shape), card->address({memory}), memory);
  });
}

DeviceTensor DeviceTensor::copy_of(const Device& device, const Tensor& tensor) {
  DeviceTensor copy = uninitialized(device, tensor.type(), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

DeviceTensor DeviceTensor::view(const Device& device, DataType type, Shape shape, void* address,
                                std::shared_ptr<const void> owner) {
  return session::at_boundary([&] {
    const auto card = card_of(device);
    const std::size_t bytes = bytes_on_card(card != nullptr, device, type, shape);
    if (bytes != 0 && reinterpret_cast<std::uintptr_t>(address) % element_size(type) != 0) {
      invalid("expected an address that is aligned for {}, got {}", type_name(type), address);
    }
    gpu::Range range = bytes != 0 ? card->borrow(address, bytes) : gpu::Range{};
    return DeviceTensor(std::make_shared<const State>(
        State{device, card, type, std::move(shape), std::move(range), std::move(owner)}));
  });
}

const DeviceTensor::State& DeviceTensor::state() const {
  if (state_ == nullptr) invalid("expected a tensor on a card, got none");
  return *state_;
}

Device DeviceTensor::device() const { return state().device; }

DataType DeviceTensor::type() const { return state().type; }

const Shape& DeviceTensor::shape() const { return state().shape; }

std::size_t DeviceTensor::size_in_bytes() const { return state().range.bytes; }

void* DeviceTensor::address() const {
  return size_in_bytes() != 0 ? state().card->address(state().range) : nullptr;
}

Tensor DeviceTensor::to_host(CudaStream stream) const {
  return session::at_boundary([&] {
    Tensor copy = Tensor::uninitialized(type(), shape());
    if (size_in_bytes() != 0) state().card->read(copy.bytes(), state().range, stream.handle);
    return copy;
  });
}

void DeviceTensor::copy_from(const Tensor& source, CudaStream stream) {
  session::at_boundary([&] {
    if (source.type() != type() || source.shape() != shape()) {
      invalid("expected {} {}, got {}", type_name(type()), to_string(shape()), describe(source));
    }
    if (size_in_bytes() != 0) state().card->write(state().range, source.bytes(), stream.handle);
  });
}

}  // namespace ferrule
