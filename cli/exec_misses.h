#pragma once

#include <string>
#include <vector>

namespace ferrule::cli {

/// Why `exec` will not reach ONNX Runtime in `command`, and what to do. Empty if neither the words
/// nor the program's file show a cause.
std::string foreseen_miss(const std::vector<std::string>& command);

}  // namespace ferrule::cli
