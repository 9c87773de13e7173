#pragma once

#include <optional>

#include "detect_report.h"
#include "detect_setup.h"

namespace ferrule::cli {

/// Reports each frame, and saves the annotated video. A failure of this video alone is reported
/// too. Ctrl-C ends it early, with a whole file, and the command's exit status is then returned.
std::optional<int> detect_in_video(const DetectSetup& setup, const DetectJob& job,
                                   DetectReport& results);

}  // namespace ferrule::cli
