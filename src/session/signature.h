#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ferrule/session.h"
#include "runtime/plan.h"

namespace ferrule::session {

/// What a run is fed.
struct Arguments {
  std::vector<Tensor> tensors;  ///< The model's inputs in order, and then the weights.
  std::vector<std::size_t> weights =
      {};  ///< Their positions among the overridable initializers, rising.
};

/// Stands for an input whose elements are on a card. It has only a type and a shape.
Tensor without_elements(DataType type, const Shape& shape);

/// With 1 for each byte that is true. Pillow's arrays, for one, have 255.
Tensor with_plain_bools(const Tensor& bools);

/// Throws unless the feeds are just what the model declares.
Arguments arrange_inputs(const ModelInfo& info, const Feeds& feeds);

/// As `Session::infer_outputs`.
std::vector<TensorInfo> outputs_for(const ModelInfo& info, const runtime::Plan& plan,
                                    const InputShapes& shapes);

/// The positions of the named outputs. Throws for a name that the model lacks.
std::vector<std::size_t> find_outputs(const ModelInfo& info, const std::vector<std::string>& names);

}  // namespace ferrule::session
