#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/error.h"

namespace nb = nanobind;

namespace ferrule::python {
namespace {

struct NumpyType {
  DataType type;
  char kind;
  int number;
};

constexpr std::array<NumpyType, 12> kNumpyTypes = {{
    {DataType::Float32, 'f', NPY_FLOAT32},
    {DataType::Int64, 'i', NPY_INT64},
    {DataType::Int32, 'i', NPY_INT32},
    {DataType::UInt8, 'u', NPY_UINT8},
    {DataType::Bool, 'b', NPY_BOOL},
    {DataType::Float16, 'f', NPY_FLOAT16},
    {DataType::Float64, 'f', NPY_FLOAT64},
    {DataType::Int8, 'i', NPY_INT8},
    {DataType::Int16, 'i', NPY_INT16},
    {DataType::UInt16, 'u', NPY_UINT16},
    {DataType::UInt32, 'u', NPY_UINT32},
    {DataType::UInt64, 'u', NPY_UINT64},
}};

DataType type_of(PyArrayObject* array) {
  const PyArray_Descr* dtype = PyArray_DESCR(array);
  if (PyArray_ISUSERDEF(array)) {
    const bool is_bfloat16 = std::string_view(dtype->typeobj->tp_name).ends_with("bfloat16");
    return is_bfloat16 ? DataType::BFloat16 : DataType::Undefined;
  }
  // By kind and size, since `long` and `long long` have two numbers for what may be one type.
  const auto size = static_cast<std::size_t>(PyArray_ITEMSIZE(array));
  for (const NumpyType& known : kNumpyTypes) {
    if (known.kind == dtype->kind && element_size(known.type) == size) return known.type;
  }
  return DataType::Undefined;
}

/// A new reference.
PyArray_Descr* dtype_of(DataType type) {
  for (const NumpyType& known : kNumpyTypes) {
    if (known.type == type) return PyArray_DescrFromType(known.number);
  }
  const std::string name(type_name(type));
  PyArray_Descr* dtype = nullptr;
  if (PyArray_DescrConverter(nb::str(name.c_str()).ptr(), &dtype) == NPY_FAIL) {
    PyErr_Clear();
    throw Error(ErrorCode::Unsupported,
                "an output is " + name + ", which NumPy has only with the package ml_dtypes");
  }
  return dtype;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Tensor view_of(nb::handle value) {
  if (!PyArray_Check(value.ptr())) return {};
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  const DataType type = type_of(array);
  if (type == DataType::Undefined || !PyArray_ISCARRAY_RO(array)) return {};
  const npy_intp* sizes = PyArray_DIMS(array);
  return Tensor::view(type, Shape(sizes, sizes + PyArray_NDIM(array)), PyArray_DATA(array));
}

nb::object array_of(Tensor tensor) {
  const std::vector<npy_intp> sizes(tensor.shape().begin(), tensor.shape().end());
  nb::object array = nb::steal(PyArray_NewFromDescr(
      &PyArray_Type, dtype_of(tensor.type()), static_cast<int>(sizes.size()), sizes.data(), nullptr,
      tensor.bytes().data(), NPY_ARRAY_CARRAY, nullptr));
  if (!array.is_valid()) throw nb::python_error();

  nb::capsule owner(new Tensor(std::move(tensor)),
                    [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr())) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace ferrule::python
