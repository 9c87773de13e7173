// Custom operators: those of a library, and Python's functions. A kernel holds no Python object,
// only a key, so it may be destroyed on any thread and at any time.
#include "operators.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"
#include "ferrule/custom_operator.h"
#include "gil.h"
#include "source.h"
#include "values.h"

namespace ferrule::python {
namespace {

struct Operators {
  std::vector<CustomOperator> all;
};

/// A string attribute may hold any bytes, such as a tokenizer's model, and this loses none.
nanobind::object exact_text(const std::string& bytes) {
  return element_of(Tensor::from<std::string>({}, {bytes}), 0);
}

nanobind::object attribute_object(const CustomNode::Attribute& attribute) {
  const auto convert = []<class T>(const T& value) -> nanobind::object {
    if constexpr (std::is_same_v<T, Tensor>) {
      return array_of(value.clone());
    } else if constexpr (std::is_same_v<T, std::string>) {
      return exact_text(value);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      nanobind::list texts;
      for (const std::string& each : value) texts.append(exact_text(each));
      return texts;
    } else {
      return nanobind::cast(value);
    }
  };
  return std::visit(convert, attribute);
}

/// Copies of the inputs, since the function may keep them or write to them.
nanobind::tuple arguments_for(std::int64_t key, const CustomNode& node,
                              std::span<const Tensor> inputs) {
  nanobind::list arrays;
  for (const Tensor& input : inputs) {
    arrays.append(input ? object_of(input.clone()) : nanobind::none());
  }
  nanobind::dict attributes;
  for (const auto& [name, value] : node.attributes)
    attributes[text(name)] = attribute_object(value);
  nanobind::list outputs;
  for (const TensorInfo& output : node.outputs) {
    outputs.append(output.name.empty() ? nanobind::none() : nanobind::cast(Type{output.type}));
  }
  return nanobind::make_tuple(key, arrays, attributes, outputs);
}

/// `dispatch` is `_operators.call`. The function's exception stays pending, as the error's cause.
std::vector<Tensor> call_function(PyObject* dispatch, std::int64_t key, const CustomNode& node,
                                  std::span<const Tensor> inputs) {
  const HeldGil gil;
  const nanobind::tuple arguments = arguments_for(key, node, inputs);
  const nanobind::object result = nanobind::steal(
      unless_exiting([&] { return PyObject_CallObject(dispatch, arguments.ptr()); }));
  if (!result.is_valid()) throw Error(ErrorCode::Cancelled, "the run was interrupted");
  if (PyTuple_Check(result.ptr())) {
    const auto message = nanobind::cast<std::string>(result[0]);
    const nanobind::object cause = result[1];
    PyErr_SetObject(cause.type().ptr(), cause.ptr());
    throw Error(ErrorCode::Failed, message);
  }
  std::vector<Tensor> outputs;
  for (const nanobind::handle array : result) {
    outputs.push_back(tensor_of(array).clone());
  }
  return outputs;
}

/// Each of `examples` has the type of an output.
Operators of_function(std::string type, std::int64_t key, const nanobind::list& examples) {
  std::vector<DataType> types;
  for (const nanobind::handle example : examples) types.push_back(view_of(example).type());
  nanobind::object call = nanobind::module_::import_("ferrule._operators").attr("call");
  PyObject* const dispatch = call.release().ptr();  // Kept for good.
  const auto make_kernel = [=](CustomNode& node) {
    for (std::size_t i = 0; i < std::min(types.size(), node.outputs.size()); ++i) {
      node.outputs[i].type = types[i];
    }
    return [dispatch, key, &node](std::span<const Tensor> inputs) {
      return call_function(dispatch, key, node, inputs);
    };
  };
  return {{{std::move(type), make_kernel}}};
}

/// If it is a copy, workers load the `original`.
Operators of_library(const std::filesystem::path& path,
                     const std::optional<std::filesystem::path>& original) {
  Operators operators = {without_gil([&] { return load_operator_library(path); })};
  for (CustomOperator& each : operators.all) each.library = original.value_or(each.library);
  return operators;
}

}  // namespace

std::vector<CustomOperator> operators_of(const nanobind::list& groups) {
  std::vector<CustomOperator> all;
  for (const nanobind::handle group : groups) {
    const auto& operators = nanobind::cast<const Operators&>(group).all;
    all.insert(all.end(), operators.begin(), operators.end());
  }
  return all;
}

void define_operators(nanobind::module_& module) {
  nanobind::class_<Operators>(module, "Operators")
      .def_static("of_function", &of_function)
      .def_static("of_library", &of_library, nanobind::arg(), nanobind::arg().none());
}

}  // namespace ferrule::python
