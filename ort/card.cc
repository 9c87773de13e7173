#include "ort/card.h"

#include <algorithm>
#include <functional>

#include "ort/status.h"

namespace ferrule::ort {
namespace {

std::string card_name(int card) { return joined("cuda:", card); }

Shape shape_in_bytes(const OrtValue& value) {
  return {static_cast<int64_t>(byte_count(value.type, value.shape))};
}

DeviceTensor view_on_card(const OrtValue& value, DataType type, const Shape& shape) {
  return DeviceTensor::view(Device::open(card_name(value.memory.id)), type, shape,
                            value.numbers.get(), value.numbers);
}

bool can_lie_on_card(DataType type) { return OrtValue{type}.has_numbers() && !is_packed(type); }

}  // namespace

std::shared_ptr<void> allocate_on_card(int card, size_t size) {
  const auto owner = std::make_shared<DeviceTensor>(DeviceTensor::uninitialized(
      Device::open(card_name(card)), DataType::UInt8, {static_cast<int64_t>(size)}));
  return {owner, owner->address()};
}

Tensor download(const OrtValue& source) {
  return view_on_card(source, DataType::UInt8, shape_in_bytes(source)).to_host();
}

void upload(const void* bytes, const OrtValue& target) {
  const Shape shape = shape_in_bytes(target);
  view_on_card(target, DataType::UInt8, shape)
      .copy_from(Tensor::view(DataType::UInt8, shape, bytes));
}

OrtValue to_value(const DeviceTensor& tensor, const OrtMemoryInfo& memory) {
  return {tensor.type(), tensor.shape(), memory,
          std::shared_ptr<void>(std::make_shared<DeviceTensor>(tensor), tensor.address())};
}

DeviceIo tensors_on_card(const Model& model, const Request& request) {
  const auto is_here = [&](const OrtValue& value) {
    return value.memory.place == Place::Card &&
           card_name(value.memory.id) == model.provider.device.name();
  };
  DeviceIo io = {.stream = {model.provider.stream}};
  for (const auto& [name, value] : request.inputs) {
    if (is_here(value) && can_lie_on_card(value.type)) {
      io.inputs[name] = view_on_card(value, value.type, value.shape);
    }
  }

  const std::vector<TensorInfo>& declared = model.session.info().outputs;
  for (const Output& output : request.outputs) {
    const OrtValue& target = output.target;
    if (!is_here(target)) continue;
    const auto info = std::ranges::find(declared, output.name, &TensorInfo::name);
    if (info == declared.end() || !can_lie_on_card(info->type)) continue;
    if (std::ranges::count(request.outputs, output.name, &Output::name) != 1) continue;
    io.outputs[output.name] =
        target.is_tensor() ? view_on_card(target, target.type, target.shape) : DeviceTensor();
  }
  return io;
}

}  // namespace ferrule::ort
