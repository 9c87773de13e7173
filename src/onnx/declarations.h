#pragma once

#include "onnx/import.h"

namespace ferrule::onnx {

/// A copy of the model, in which these inputs and outputs have these shapes. A negative size is
/// open. Throws BadOption for a name that is no such tensor's.
Blob with_declared_shapes(const Blob& model, const InputShapes& shapes);

}  // namespace ferrule::onnx
