#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <memory>
#include <span>
#include <string>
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

constexpr std::array<NumpyType, 15> kNumpyTypes = {{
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
    {DataType::Complex64, 'c', NPY_COMPLEX64},
    {DataType::Complex128, 'c', NPY_COMPLEX128},
    {DataType::String, 'O', NPY_OBJECT},
}};

DataType type_of(PyArrayObject* array) {
  const PyArray_Descr* dtype = PyArray_DESCR(array);
  const auto size = static_cast<std::size_t>(PyArray_ITEMSIZE(array));
  if (PyArray_ISUSERDEF(array)) {
    const std::string_view name = dtype->typeobj->tp_name;
    for (DataType type = DataType::BFloat16; element_size(type) != 0;
         type = DataType{static_cast<int>(type) + 1}) {
      if (name.substr(name.rfind('.') + 1) == type_name(type) && element_size(type) == size)
        return type;
    }
    return DataType::Undefined;
  }
  if (dtype->kind == 'O') return DataType::String;
  // By kind and size, since `long` and `long long` have two numbers for what may be one type.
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

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Bytes that are not UTF-8 become lone surrogates in a str, and turn back into those bytes.
constexpr const char* kKeepBytes = "surrogateescape";

/// No tensor unless every object is bytes, or a str that can be encoded.
Tensor copy_strings(PyArrayObject* array, Shape shape) {
  const auto* objects = static_cast<PyObject* const*>(PyArray_DATA(array));
  std::vector<std::string> strings;
  for (PyObject* object : std::span(objects, PyArray_SIZE(array))) {
    if (object == nullptr) return {};
    const nb::object bytes = PyUnicode_Check(object)
                                 ? nb::steal(PyUnicode_AsEncodedString(object, "utf-8", kKeepBytes))
                                 : nb::borrow(object);
    if (!bytes.is_valid() || !PyBytes_Check(bytes.ptr())) {
      PyErr_Clear();
      return {};
    }
    strings.emplace_back(PyBytes_AS_STRING(bytes.ptr()), PyBytes_GET_SIZE(bytes.ptr()));
  }
  return Tensor::from(std::move(shape), strings);
}

/// With null for `data`, the array has memory of its own.
nb::object new_array(const Tensor& tensor, void* data) {
  const std::vector<npy_intp> sizes(tensor.shape().begin(), tensor.shape().end());
  return checked(PyArray_NewFromDescr(&PyArray_Type, dtype_of(tensor.type()),
                                      static_cast<int>(sizes.size()), sizes.data(), nullptr, data,
                                      data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object array_of_strings(const Tensor& tensor) {
  nb::object array = new_array(tensor, nullptr);
  auto* slot = static_cast<PyObject**>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
  for (const std::string_view string : tensor.data<std::string_view>()) {
    nb::object text = checked(PyUnicode_DecodeUTF8(string.data(), std::ssize(string), kKeepBytes));
    Py_XDECREF(std::exchange(*slot++, text.release().ptr()));
  }
  return array;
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
  Shape shape(sizes, sizes + PyArray_NDIM(array));
  if (type == DataType::String) return copy_strings(array, std::move(shape));
  return Tensor::view(type, std::move(shape), PyArray_DATA(array));
}

nb::object array_of(Tensor tensor) {
  if (tensor.type() == DataType::String) return array_of_strings(tensor);
  nb::object array = new_array(tensor, tensor.bytes().data());
  nb::capsule owner(new Tensor(std::move(tensor)),
                    [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr())) {
    throw nb::python_error();
  }
  return array;
}

nb::list list_of(Tensor tensor) {
  const nb::object array = array_of(std::move(tensor));
  return nb::borrow<nb::list>(
      checked(PyArray_ToList(reinterpret_cast<PyArrayObject*>(array.ptr()))));
}

}  // namespace ferrule::python
