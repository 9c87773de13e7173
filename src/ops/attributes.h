#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/errors.h"
#include "ferrule/tensor.h"

namespace ferrule::ops {

using Attribute = std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
                               std::vector<float>, std::vector<std::string>>;

/// The attributes of one node, and the opset that gives them their meaning.
struct Attributes {
  std::map<std::string, Attribute, std::less<>> values = {};
  std::int64_t opset = 0;

  /// The attribute, if the node has it. Throws if it is not a `T`.
  template <class T>
  std::optional<T> find(std::string_view name) const {
    const auto found = values.find(name);
    if (found == values.end()) return std::nullopt;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    invalid("attribute \"{}\" has the wrong type", name);
  }

  template <class T>
  T get(std::string_view name, T fallback) const {
    return find<T>(name).value_or(std::move(fallback));
  }

  template <class T>
  T require(std::string_view name) const {
    if (std::optional<T> value = find<T>(name)) return *std::move(value);
    invalid("attribute \"{}\" is missing", name);
  }
};

}  // namespace ferrule::ops
