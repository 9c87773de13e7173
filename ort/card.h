// Values in a CUDA card's memory.
#pragma once

#include <memory>

#include "ferrule/device_tensor.h"
#include "ort/run.h"

namespace ferrule::ort {

std::shared_ptr<void> allocate_on_card(int card, size_t size);

/// The bytes of a value on a card.
Tensor download(const OrtValue& source);
void upload(const void* bytes, const OrtValue& target);

/// Shares the elements.
OrtValue to_value(const DeviceTensor& tensor, const OrtMemoryInfo& memory);

/// The inputs and outputs that the model can use where they lie. All others go through the host.
DeviceIo tensors_on_card(const Model& model, const Request& request);

}  // namespace ferrule::ort
