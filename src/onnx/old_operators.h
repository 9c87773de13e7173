#pragma once

#include "onnx/lowering.h"

// What ONNX has since dropped or redefined, in today's terms.
namespace ferrule::onnx {

/// Gives a node of opset 1 to 6 the attributes and inputs that opset 7 has for the same meaning.
/// It may add constants, and nodes that come before this one, to `graph`.
void make_like_opset_7(Draft& node, Graph& graph);

/// For an old form of an operator that today's cannot express. Null for any other node.
const Lowering* find_old_form(const Draft& node);

// The experimental operators of the opsets before 10.
Values lower_affine(Composer& c);
Values lower_crop(Composer& c);
Values lower_dynamic_slice(Composer& c);
Values lower_image_scaler(Composer& c);
Values lower_parametric_softplus(Composer& c);
Values lower_scale(Composer& c);
Values lower_scaled_tanh(Composer& c);

}  // namespace ferrule::onnx
