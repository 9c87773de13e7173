#include "onnx/lowering.h"

namespace ferrule::onnx {

std::span<const Lowering> contrib_lowerings() { return {}; }

}  // namespace ferrule::onnx
