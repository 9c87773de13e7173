#pragma once

#include "graph/op.h"
#include "onnx/lowering.h"
#include "onnx/opsets.h"

namespace ferrule::onnx {

/// The operator for a node whose lowering has thrown LeftOpen. It lowers the node in each run, when
/// every shape is known, and computes the parts with their plain kernels.
OpPtr make_late_lowering(const Lowering& lowering, const Draft& node);

}  // namespace ferrule::onnx
