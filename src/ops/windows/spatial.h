#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that place or sample points of a picture with any number of axes.
namespace ferrule::ops {

OpPtr make_affine_grid(const Attributes& attributes);
OpPtr make_center_crop_pad(const Attributes& attributes);
OpPtr make_col2im(const Attributes& attributes);
OpPtr make_max_unpool(const Attributes& attributes);

}  // namespace ferrule::ops
