// ferrule's stand-in for TensorRT.
#pragma once

#include "NvInferRuntimeCommon.h"
