#include "ferrule/ferrule.h"
#include "onnx/import.h"
#include "session/boundary.h"

namespace ferrule {

ModelInfo ModelInfo::read(const std::filesystem::path& path) {
  return session::while_loading([&] { return onnx::read_info(path); });
}

ModelInfo ModelInfo::read(std::span<const std::byte> bytes) {
  return session::while_loading([&] { return onnx::read_info(bytes); });
}

std::vector<std::string> supported_operators() { return onnx::supported_operators(); }

}  // namespace ferrule
