#include "ferrule/ferrule.h"
#include "onnx/import.h"
#include "session/boundary.h"
#include "session/plan_contents.h"

namespace ferrule {
namespace {

/// `source` is a path or bytes, here and below.
template <class Source>
ModelInfo model_info_in(const Source& source) {
  return session::while_loading([&] {
    const auto plan = session::PlanReader::open(source);
    if (!plan) return onnx::read_info(source);
    return onnx::reading(plan->name(),
                         [&] { return onnx::read_split_info(session::read_model(*plan)); });
  });
}

template <class Source>
std::optional<PlanInfo> plan_info_in(const Source& source) {
  return session::while_loading([&]() -> std::optional<PlanInfo> {
    const auto plan = session::PlanReader::open(source);
    if (!plan) return std::nullopt;
    return onnx::reading(plan->name(), [&] { return session::read_note(*plan); });
  });
}

}  // namespace

ModelInfo ModelInfo::read(const std::filesystem::path& path) { return model_info_in(path); }

ModelInfo ModelInfo::read(std::span<const std::byte> bytes) { return model_info_in(bytes); }

std::optional<PlanInfo> PlanInfo::read(const std::filesystem::path& path) {
  return plan_info_in(path);
}

std::optional<PlanInfo> PlanInfo::read(std::span<const std::byte> bytes) {
  return plan_info_in(bytes);
}

std::vector<std::filesystem::path> model_files(const std::filesystem::path& path,
                                               const std::filesystem::path& data_folder) {
  return session::while_loading([&] {
    std::vector<std::filesystem::path> files;
    if (!session::PlanReader::open(path)) files = onnx::data_files(path, data_folder);
    files.insert(files.begin(), path);
    return files;
  });
}

std::vector<std::string> supported_operators() { return onnx::supported_operators(); }

}  // namespace ferrule
