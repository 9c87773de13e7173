#include "values.h"

#include <utility>

#include "arrays.h"

namespace nb = nanobind;

namespace ferrule::python {

Container::Container(DataType type, const nb::list& items) {
  std::vector<Tensor> tensors;
  for (const nb::handle item : items)
    tensors.push_back(tensor_of(owners.emplace_back(nb::borrow(item))));
  tensor = is_map(type) ? Tensor::map(tensors.at(0), tensors.at(1))
                        : Tensor::sequence(item_type(type), std::move(tensors));
}

std::optional<Container> Container::of_dict(DataType type, nb::handle dict) {
  if (!PyDict_CheckExact(dict.ptr())) return std::nullopt;
  std::vector<PyObject*> keys(PyDict_Size(dict.ptr()));
  std::vector<PyObject*> values(keys.size());
  Py_ssize_t position = 0;
  for (std::size_t i = 0; i < keys.size(); ++i)
    PyDict_Next(dict.ptr(), &position, &keys[i], &values[i]);
  Tensor key_list = list_from(keys, key_type(type));
  Tensor value_list = list_from(values, item_type(type));
  if (!key_list || !value_list) return std::nullopt;
  return Container(Tensor::map(std::move(key_list), std::move(value_list)));
}

Tensor tensor_of(nb::handle value) {
  if (Tensor array = view_of(value)) return array;
  return nb::isinstance<Container>(value) ? nb::cast<const Container&>(value).tensor : Tensor();
}

nb::object object_of(Tensor tensor) {
  if (!is_container(tensor.type())) return array_of(std::move(tensor));
  const std::span<const Tensor> items = tensor.items();
  if (is_optional(tensor.type())) return items.empty() ? nb::none() : object_of(items[0]);
  if (is_sequence(tensor.type())) {
    nb::list sequence;
    for (const Tensor& item : items) sequence.append(object_of(item));
    return sequence;
  }
  nb::dict map;
  for (std::size_t i = 0; i < items[0].size(); ++i) {
    if (PyDict_SetItem(map.ptr(), element_of(items[0], i).ptr(), element_of(items[1], i).ptr()) !=
        0)
      throw nb::python_error();
  }
  return map;
}

}  // namespace ferrule::python
