#pragma once

#include "onnx/wire.h"

namespace ferrule::onnx {

/// For bytes that did not parse as a model. If they are of a kind that is often mistaken for one,
/// throws InvalidArgument to say which, and what to do.
void refuse_foreign_file(Source& source);

/// The same for what a failed download leaves in place of any file, weights included.
void refuse_placeholder(Source& source);

}  // namespace ferrule::onnx
