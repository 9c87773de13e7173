#include "runtime/resident_tensors.h"

#include <utility>

#include "base/shape.h"

namespace ferrule::runtime {

/// What a tensor's elements seem to start at.
struct alignas(16) ResidentTensors::Holder {
  Holder(ResidentTensors& owner, std::shared_ptr<const Resident> place)
      : owner(owner), place(std::move(place)) {
    owner.holders_.insert(this);
  }
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;
  ~Holder() { owner.holders_.erase(this); }

  ResidentTensors& owner;
  const std::shared_ptr<const Resident> place;
};

ResidentTensors::ResidentTensors(RemoteStream& stream, const Caller& caller,
                                 const Residents* callers, std::size_t output_count)
    : stream_(stream),
      caller_(caller),
      callers_(callers),
      is_asked_(output_count, !places_outputs()) {}

const Resident* ResidentTensors::find(const Tensor& tensor) const {
  const void* const start = tensor.bytes().data();
  if (tensor.size() == 0 || !holders_.contains(start)) return nullptr;
  return static_cast<const Holder*>(start)->place.get();
}

Tensor ResidentTensors::wrap(DataType type, const Shape& shape,
                             std::shared_ptr<const Resident> place) {
  const auto holder = std::make_shared<const Holder>(*this, std::move(place));
  return Tensor::view(type, shape, holder.get(), holder);
}

Tensor ResidentTensors::make(DataType type, const Shape& shape) {
  return wrap(type, shape, stream_.lend(element_count(shape) * element_size(type)));
}

Tensor ResidentTensors::upload(const Tensor& on_host) {
  Tensor on_device = make(on_host.type(), on_host.shape());
  stream_.upload(on_host, *find(on_device), caller_);
  return on_device;
}

Tensor ResidentTensors::download(const Tensor& on_device) {
  Tensor on_host = Tensor::uninitialized(on_device.type(), on_device.shape());
  stream_.download(*find(on_device), on_host, caller_);
  return on_host;
}

Tensor ResidentTensors::input(std::size_t index, const Tensor& given) {
  if (callers_ == nullptr || index >= callers_->inputs.size()) return given;
  const Resident& place = callers_->inputs[index];
  if (!place || given.size() == 0) return given;
  return wrap(given.type(), given.shape(), std::make_shared<const Resident>(place));
}

Tensor ResidentTensors::place_output(std::size_t index, DataType type, const Shape& shape) {
  if (is_asked_[index] || is_container(type) || type == DataType::String) return {};
  is_asked_[index] = true;
  const Resident place = callers_->place_output(index, type, shape);
  if (!place || element_count(shape) == 0) return {};
  return wrap(type, shape, std::make_shared<const Resident>(place));
}

bool ResidentTensors::deliver(std::size_t index, Tensor& output) {
  const Resident* const from = find(output);
  const bool is_in_place = from != nullptr && is_asked_[index] && places_outputs();
  if (!is_in_place) {
    const Tensor target = place_output(index, output.type(), output.shape());
    if (!target) {
      if (from != nullptr) output = download(output);
      return from != nullptr;
    }
    from != nullptr ? stream_.copy(*from, *find(target), output.bytes().size(), caller_)
                    : stream_.upload(output, *find(target), caller_);
  }
  alignas(16) static constexpr std::byte kNoElements{};
  output = Tensor::view(output.type(), output.shape(), &kNoElements);
  return true;
}

}  // namespace ferrule::runtime
