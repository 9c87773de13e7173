#pragma once

#include <nanobind/nanobind.h>

#include "ferrule/device_tensor.h"

/// Tensors on a CUDA card, and DLPack for them. Everything here needs the GIL.
namespace ferrule::python {

/// Python has device pointers and streams as numbers.
inline void* as_address(std::uintptr_t number) { return reinterpret_cast<void*>(number); }

void define_device_tensors(nanobind::module_& module);

/// From a tuple of the inputs by name, the outputs by name (None for one to be made), and a stream.
DeviceIo device_io_of(const nanobind::tuple& given);

nanobind::object object_of(DeviceTensor tensor);

}  // namespace ferrule::python
