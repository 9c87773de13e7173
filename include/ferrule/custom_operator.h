#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/export.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// A node of a custom operator. Each kernel gets its own, which lives as long as it does.
struct CustomNode {
  using Attribute =
      std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
                   std::vector<float>, std::vector<std::string>>;

  std::string name;
  std::int64_t version = 0;  ///< That of its domain, as the model imports it.
  std::map<std::string, Attribute, std::less<>> attributes;

  /// As far as the load knows them. One that the node omits has no name and no type.
  std::vector<TensorInfo> inputs;

  /// For each input, its value if it is a weight, and else no tensor.
  std::vector<Tensor> weights;

  /// Each starts with the type that the model declares for it, or else that of the first input, and
  /// with an open shape. `make_kernel` may set both, and runs then hold the kernel to them.
  std::vector<TensorInfo> outputs;

  /// What the model says about them, if anything. Nothing checks it, and it may be stale.
  std::vector<TensorInfo> declared_outputs;

  /// For the kernel: calls `body` for stretches that cover `count` tasks, on the run's threads.
  std::function<void(std::int64_t count,
                     const std::function<void(std::int64_t begin, std::int64_t end)>& body)>
      parallel_for;

  /// `fallback` if the node has no such attribute. Throws if it is not a `T`.
  template <class T>
  T attribute(std::string_view key, T fallback) const {
    const auto found = attributes.find(key);
    if (found == attributes.end()) return fallback;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    throw Error(ErrorCode::InvalidModel,
                "attribute \"" + std::string(key) + "\" has the wrong type");
  }
};

/// The operators for the CPU in a library that was written for ONNX Runtime's C interface. Its code
/// stays in the process for good, so nothing that it has made can outlive it.
FERRULE_API std::vector<CustomOperator> load_operator_library(const std::filesystem::path& path);

}  // namespace ferrule
