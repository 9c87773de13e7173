#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <utility>
#include <vector>

#include "ferrule/tensor.h"

/// What a run takes and gives: arrays, and containers of them. Everything here needs the GIL and
/// keeps it.
namespace ferrule::python {

/// A class, since DataType has more values than names.
struct Type {
  DataType type;
};

/// A sequence or a map that is ready to be fed. It keeps alive the arrays that it reads.
struct Container {
  /// The items of a map are its keys and its values. Each must be what `tensor_of` takes.
  Container(DataType type, const nanobind::list& items);
  explicit Container(Tensor tensor) : tensor(std::move(tensor)) {}

  /// A map, if it is a dict of Python's own ints, floats or strings that need no conversion.
  static std::optional<Container> of_dict(DataType type, nanobind::handle dict);

  std::vector<nanobind::object> owners;
  Tensor tensor;
};

/// The tensor of a Container, or what `view_of` gives. `value` must outlive it.
Tensor tensor_of(nanobind::handle value);

/// An array; a list for a sequence; a dict for a map; None or the item for an optional.
nanobind::object object_of(Tensor tensor);

}  // namespace ferrule::python
