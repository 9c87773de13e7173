#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "ferrule/tensor.h"

/// What a run takes and gives: arrays, and containers of them. Everything here needs the GIL and
/// keeps it.
namespace ferrule::python {

/// A sequence or a map that is ready to be fed. It keeps alive the arrays that it reads.
struct Container {
  /// The items of a map are its keys and its values. Each must be what `tensor_of` takes.
  Container(DataType type, const nanobind::list& items);

  std::vector<nanobind::object> owners;
  Tensor tensor;
};

/// The tensor of a Container, or what `view_of` gives. `value` must outlive it.
Tensor tensor_of(nanobind::handle value);

/// An array; a list for a sequence; a dict for a map; None or the item for an optional.
nanobind::object object_of(Tensor tensor);

}  // namespace ferrule::python
