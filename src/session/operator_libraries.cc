#include "session/operator_libraries.h"

#include <memory>
#include <utility>

#include "base/errors.h"
#include "base/system.h"
#include "session/process.h"

namespace ferrule::session {
namespace {

template <class Action>
auto in_library(const Action& action) {
  if (const LibraryCall call; call.is_allowed()) return action();
  linger_if_exiting();
  fail(ErrorCode::Closed, "the process is exiting");
}

void destroy_unless_exiting(CustomKernel* kernel) {
  const LibraryCall call;
  if (is_exiting() || is_detaching()) return keep_to_the_end(kernel);
  delete kernel;
}

}  // namespace

std::vector<CustomOperator> prepare_operators(std::vector<CustomOperator> operators) {
  for (CustomOperator& each : operators) {
    if (!each.make_kernel) invalid("operators: \"{}\" has no make_kernel", each.type);
    constexpr std::string_view kDefault = "ai.onnx.";  // The importer leaves it out.
    if (each.type.starts_with(kDefault) && each.type.rfind('.') < kDefault.size()) {
      each.type.erase(0, kDefault.size());
    }
    if (each.library.empty()) continue;
    each.make_kernel = [make = std::move(each.make_kernel)](CustomNode& node) -> CustomKernel {
      const std::shared_ptr<CustomKernel> kernel(
          new CustomKernel(in_library([&] { return make(node); })), destroy_unless_exiting);
      return [kernel](std::span<const Tensor> inputs) {
        return in_library([&] { return (*kernel)(inputs); });
      };
    };
  }
  return operators;
}

}  // namespace ferrule::session
