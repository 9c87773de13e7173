// The way from ferrule's own interface into this one.
#include "ort/custom.h"
#include "ort/options.h"

namespace ferrule {

std::vector<CustomOperator> load_operator_library(const std::filesystem::path& path) {
  ort::OrtSessionOptions options;
  ort::RegisterCustomOpsLibrary_V2(options, path);
  return ort::operators_in(options.domains);
}

}  // namespace ferrule
