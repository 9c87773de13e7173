#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <span>

#include "ferrule/tensor.h"

/// NumPy arrays as tensors and back, without a copy except of strings. Everything here needs the
/// GIL and keeps it.
namespace ferrule::python {

/// Call once, before the rest.
void import_numpy();

/// A tensor over the memory of `value`, which must outlive it. No tensor unless `value` is a dense,
/// aligned array in the machine's byte order, of a type that tensors have or of objects that are
/// all str or bytes.
Tensor view_of(nanobind::handle value);

/// A writable array that owns `tensor`.
nanobind::object array_of(Tensor tensor);

/// A tensor of rank 1, or none unless `type` is int64, float32, float64 or string and all objects
/// are ints, floats, or str and bytes to match.
Tensor list_from(std::span<PyObject* const> objects, DataType type);

/// An element of a tensor of rank 1, as one of Python's own numbers or strings.
nanobind::object element_of(const Tensor& list, std::size_t index);

}  // namespace ferrule::python
