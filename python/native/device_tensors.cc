#include "device_tensors.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "arrays.h"
#include "ferrule/error.h"
#include "gil.h"

namespace nb = nanobind;

namespace ferrule::python {
namespace {

/// A DeviceTensor that is never freed with the GIL held, since freeing waits for the card. It does
/// not own foreign memory: the Python class around it does.
struct HeldTensor {
  explicit HeldTensor(DeviceTensor tensor) : tensor(std::move(tensor)) {}
  HeldTensor(const HeldTensor&) = delete;
  HeldTensor& operator=(const HeldTensor&) = delete;
  ~HeldTensor() {
    ReleasedGil::during([&](ReleasedGil&) { tensor = {}; });
  }

  DeviceTensor tensor;
};

/// What a DLPack capsule describes. It owns the memory.
struct ImportedTensor {
  nb::ndarray<nb::ro> array;
};

DataType type_called(std::string_view name) {
  for (DataType type = DataType::Float32; element_size(type) != 0;
       type = DataType{static_cast<int>(type) + 1}) {
    if (type_name(type) == name) return type;
  }
  throw Error(ErrorCode::InvalidArgument,
              "dtype: expected a type that tensors have, got " + std::string(name));
}

nb::object make_empty(const Device& device, std::string_view type, const Shape& shape) {
  return object_of(
      without_gil([&] { return DeviceTensor::uninitialized(device, type_called(type), shape); }));
}

nb::object make_view(const Device& device, std::string_view type, const Shape& shape,
                     std::uintptr_t address) {
  return object_of(without_gil(
      [&] { return DeviceTensor::view(device, type_called(type), shape, as_address(address)); }));
}

nb::object make_pinned(const Device& device, std::string_view type, const Shape& shape) {
  // Only the array owns it, and so lets go with the GIL held. Freeing may wait for the card.
  const std::shared_ptr<Tensor> pinned(
      new Tensor(without_gil([&] { return pinned_tensor(device, type_called(type), shape); })),
      [](Tensor* owned) { ReleasedGil::during([&](ReleasedGil&) { delete owned; }); });
  return array_of(Tensor::view(pinned->type(), shape, pinned->bytes().data(), pinned));
}

nb::object download(const HeldTensor& held, std::uintptr_t stream) {
  return array_of(without_gil([&] { return held.tensor.to_host({as_address(stream)}); }));
}

void upload(HeldTensor& held, nb::handle array, std::uintptr_t stream) {
  const Tensor source = view_of(array);
  ReleasedGil::during([&](ReleasedGil&) { held.tensor.copy_from(source, {as_address(stream)}); });
}

/// An object with `__dlpack__`, whose capsules keep `owner` alive.
nb::ndarray<nb::array_api> export_tensor(const HeldTensor& held, nb::handle owner,
                                         std::uint8_t code, std::uint8_t bits, int card) {
  const Shape& shape = held.tensor.shape();
  const std::vector<std::size_t> sizes(shape.begin(), shape.end());
  return {held.tensor.address(),   sizes.size(), sizes.data(), owner, nullptr, {code, bits, 1},
          nb::device::cuda::value, card};
}

/// The address, the shape, the strides, DLPack's type, and the device's type and number.
nb::tuple describe_import(const ImportedTensor& imported) {
  const auto& array = imported.array;
  const nb::dlpack::dtype type = array.dtype();
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.data()),
                        Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                        Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                        nb::make_tuple(type.code, type.bits, type.lanes),
                        nb::make_tuple(array.device_type(), array.device_id()));
}

}  // namespace

void define_device_tensors(nb::module_& module) {
  nb::class_<HeldTensor>(module, "DeviceTensor")
      .def_static("empty", &make_empty)
      .def_static("view", &make_view)
      .def("shape", [](const HeldTensor& held) { return held.tensor.shape(); })
      .def("type", [](const HeldTensor& held) { return type_name(held.tensor.type()); })
      .def("address",
           [](const HeldTensor& held) {
             return reinterpret_cast<std::uintptr_t>(held.tensor.address());
           })
      .def("download", &download)
      .def("upload", &upload)
      .def("export", &export_tensor, nb::rv_policy::reference);

  module.def("pinned_empty", &make_pinned);

  nb::class_<ImportedTensor>(module, "Imported")
      .def(nb::init<nb::ndarray<nb::ro>>(), nb::arg().noconvert())
      .def("describe", &describe_import);
}

DeviceIo device_io_of(const nb::tuple& given) {
  const auto by_name = [](nb::handle tensors) {
    decltype(DeviceIo::inputs) all;
    for (const auto& [name, held] : nb::cast<nb::dict>(tensors)) {
      all[nb::cast<std::string>(name)] =
          held.is_none() ? DeviceTensor() : nb::cast<const HeldTensor&>(held).tensor;
    }
    return all;
  };
  return {by_name(given[0]), by_name(given[1]), {as_address(nb::cast<std::uintptr_t>(given[2]))}};
}

nb::object object_of(DeviceTensor tensor) {
  return nb::cast(new HeldTensor(std::move(tensor)), nb::rv_policy::take_ownership);
}

}  // namespace ferrule::python
