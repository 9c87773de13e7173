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
    const nb::str qualified = nb::type_name(reinterpret_cast<PyObject*>(dtype->typeobj));
    const std::string_view name = qualified.c_str();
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
Tensor copy_strings(std::span<PyObject* const> objects, Shape shape) {
  std::vector<std::string_view> strings;
  std::vector<nb::object> encoded;
  strings.reserve(objects.size());
  for (PyObject* object : objects) {
    if (object != nullptr && PyUnicode_Check(object)) {
      Py_ssize_t size = 0;
      const char* const utf8 = PyUnicode_AsUTF8AndSize(object, &size);
      if (utf8 != nullptr) {
        strings.emplace_back(utf8, size);
        continue;
      }
      PyErr_Clear();
      object =
          encoded.emplace_back(nb::steal(PyUnicode_AsEncodedString(object, "utf-8", kKeepBytes)))
              .ptr();
    }
    if (object == nullptr || !PyBytes_Check(object)) {
      PyErr_Clear();
      return {};
    }
    strings.emplace_back(PyBytes_AsString(object), PyBytes_Size(object));
  }
  return Tensor::view(DataType::String, std::move(shape), strings.data()).clone();
}

nb::object str_of(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), kKeepBytes));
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
    Py_XDECREF(std::exchange(*slot++, str_of(string).release().ptr()));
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
  if (type == DataType::String) {
    const auto* objects = static_cast<PyObject* const*>(PyArray_DATA(array));
    return copy_strings({objects, static_cast<std::size_t>(PyArray_SIZE(array))}, std::move(shape));
  }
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

Tensor list_from(std::span<PyObject* const> objects, DataType type) {
  Shape shape{std::ssize(objects)};
  if (type == DataType::String) return copy_strings(objects, std::move(shape));
  Tensor list = Tensor::uninitialized(type, std::move(shape));
  if (type == DataType::Int64) {
    std::int64_t* next = list.data<std::int64_t>().data();
    for (PyObject* object : objects) {
      int overflow = 1;
      if (PyLong_CheckExact(object)) *next++ = PyLong_AsLongLongAndOverflow(object, &overflow);
      if (overflow != 0) return {};
    }
    return list;
  }
  if (type != DataType::Float32 && type != DataType::Float64) return {};
  for (std::size_t i = 0; i < objects.size(); ++i) {
    if (!PyFloat_Check(objects[i])) return {};
    const double value = PyFloat_AsDouble(objects[i]);
    if (type == DataType::Float32) {
      list.data<float>()[i] = static_cast<float>(value);
    } else {
      list.data<double>()[i] = value;
    }
  }
  return list;
}

nb::object element_of(const Tensor& list, std::size_t index) {
  if (list.type() == DataType::String) return str_of(list.data<std::string_view>()[index]);
  if (list.type() == DataType::Int64)
    return checked(PyLong_FromLongLong(list.data<std::int64_t>()[index]));
  if (list.type() == DataType::Float32)
    return checked(PyFloat_FromDouble(list.data<float>()[index]));
  return array_of(list).attr("item")(index);
}

}  // namespace ferrule::python
