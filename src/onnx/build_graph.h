#pragma once

#include "graph/graph.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// The graph of a model whose functions have been inlined and whose operators are all supported.
/// It uses up the model's nodes, and reads only the weights that they name.
Graph build_graph(ModelProto& model, TensorReader& reader);

}  // namespace ferrule::onnx
