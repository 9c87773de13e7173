// ferrule's stand-in for TensorRT. It has no plug-ins, and the parser names a node that needs one.
#pragma once

#include "NvInfer.h"

/// Most programs call this whether or not their model has a plug-in.
inline bool initLibNvInferPlugins(void* /*logger*/, const char* /*name_space*/) { return true; }
