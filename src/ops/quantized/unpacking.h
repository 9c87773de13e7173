#pragma once

#include <string>

#include "graph/op.h"
#include "ops/attributes.h"

// Floats from weights that share their bytes.
namespace ferrule::ops {

/// What these operators are. Their output is larger than their input, but by a bounded factor.
class Unpacking : public Op {
 public:
  /// The attributes that the output's type and shape do not show, as text.
  virtual std::string encoding() const = 0;
};

OpPtr make_dequantize_packed(const Attributes& attributes);

}  // namespace ferrule::ops
