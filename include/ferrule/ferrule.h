#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/custom_operator.h"
#include "ferrule/data_type.h"
#include "ferrule/detector.h"
#include "ferrule/device.h"
#include "ferrule/device_tensor.h"
#include "ferrule/error.h"
#include "ferrule/export.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "ferrule/output_file.h"
#include "ferrule/picture.h"
#include "ferrule/placement.h"
#include "ferrule/plan.h"
#include "ferrule/session.h"
#include "ferrule/tensor.h"
#include "ferrule/video.h"

namespace ferrule {

/// The library's release, such as "0.1.0".
FERRULE_API std::string_view version() noexcept;

/// The ONNX operators that a model may use, in alphabetical order.
FERRULE_API std::vector<std::string> supported_operators();

/// The files that a model or a plan consists of: itself, and then those of its external data, which
/// lie in `data_folder` or else beside it. No weight is read.
FERRULE_API std::vector<std::filesystem::path> model_files(
    const std::filesystem::path& path, const std::filesystem::path& data_folder = {});

}  // namespace ferrule
