#include "onnx/lowering.h"

namespace ferrule::onnx {

std::span<const Lowering> transformer_lowerings() { return {}; }

}  // namespace ferrule::onnx
