#include "ferrule/model_info.h"

#include "base/format.h"

namespace ferrule {

std::string describe(const TensorInfo& info) {
  if (!info.shape) return format("{} of any shape", describe(info.type));
  std::string axes;
  for (const auto& [size, name] : *info.shape) {
    if (!axes.empty()) axes += ", ";
    if (size) {
      axes += format("{}", *size);
    } else {
      axes += name.empty() ? "?" : name;
    }
  }
  return format("{} [{}]", describe(info.type), axes);
}

}  // namespace ferrule
