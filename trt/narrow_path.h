#pragma once

#include <filesystem>

namespace ferrule::trt {

/// The file that `fopen` would open. On Windows the text is in the program's code page.
std::filesystem::path narrow_path(const char* text);

}  // namespace ferrule::trt
