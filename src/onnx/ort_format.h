// Models in ONNX Runtime's own format, `.ort`.
#pragma once

#include <string>

#include "onnx/wire.h"

namespace ferrule::onnx {

bool is_ort_format(Source& source);

/// The same model as ONNX, with the operators that ONNX Runtime's optimiser put in.
std::string ort_format_to_onnx(Source& source);

}  // namespace ferrule::onnx
