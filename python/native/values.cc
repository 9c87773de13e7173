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
  const nb::list keys = list_of(items[0]);
  const nb::list values = list_of(items[1]);
  nb::dict map;
  for (std::size_t i = 0; i < keys.size(); ++i) map[nb::object(keys[i])] = values[i];
  return map;
}

}  // namespace ferrule::python
