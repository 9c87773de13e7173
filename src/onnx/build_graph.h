#pragma once

#include "graph/graph.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// The graph of a model whose functions have been inlined and whose operators are all supported.
/// It reads only the weights that the nodes name.
Graph build_graph(const GraphProto& proto, TensorReader& reader);

}  // namespace ferrule::onnx
