#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ferrule/data_type.h"
#include "ferrule/detector.h"
#include "ferrule/device.h"
#include "ferrule/device_tensor.h"
#include "ferrule/error.h"
#include "ferrule/export.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "ferrule/picture.h"
#include "ferrule/placement.h"
#include "ferrule/plan.h"
#include "ferrule/session.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// The library's release, such as "0.1.0".
FERRULE_API std::string_view version() noexcept;

/// The ONNX operators that a model may use, in alphabetical order.
FERRULE_API std::vector<std::string> supported_operators();

}  // namespace ferrule
