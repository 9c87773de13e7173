#include "onnx/import.h"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <system_error>
#include <utility>

#include "onnx/build_graph.h"
#include "onnx/foreign_files.h"
#include "onnx/functions.h"
#include "onnx/lowering.h"
#include "onnx/opsets.h"
#include "ops/table.h"

namespace ferrule::onnx {
namespace {

/// These are not in the table: they become something else as the graph is built.
constexpr auto kImporterOperators = std::to_array({"Constant", "Scatter", "Upsample"});

bool is_supported(const std::string& type) {
  return ops::find_operator(type) != nullptr || find_lowering(type) != nullptr ||
         std::ranges::count(kImporterOperators, type) != 0;
}

void refuse_unknown_operators(const std::vector<NodeProto>& nodes) {
  constexpr std::size_t kNamesShown = 3;
  std::map<std::string_view, std::vector<std::string_view>> unknown;
  for (const NodeProto& node : nodes) {
    if (!is_supported(node.type)) unknown[node.type].push_back(node.name);
  }
  if (unknown.empty()) return;
  std::string list;
  for (const auto& [type, names] : unknown) {
    list += format("{}{} (node{}", list.empty() ? "" : ", ", type, names.size() > 1 ? "s" : "");
    for (std::size_t i = 0; i < std::min(names.size(), kNamesShown); ++i) {
      list += format("{} \"{}\"", i > 0 ? "," : "", names[i]);
    }
    if (names.size() > kNamesShown) list += format(" and {} more", names.size() - kNamesShown);
    list += ")";
  }
  unsupported("these operators are not supported: {}", list);
}

std::vector<std::string> version_warnings(const ModelProto& model) {
  std::int64_t opset = 0;
  for (const NodeProto& node : model.nodes) opset = std::max(opset, node.opset);
  if (opset <= kNewestOpset && model.info.ir_version <= kNewestIrVersion) return {};
  return {
      format("the model has opset {} and IR version {}, and ferrule knows those up to {} and {}; "
             "its operators run as they were defined then",
             opset, model.info.ir_version, kNewestOpset, kNewestIrVersion)};
}

ModelProto parse(Source& source) {
  try {
    return parse_model(source);
  } catch (const Error&) {
    refuse_foreign_file(source);
    throw;
  }
}

Model import_from(Source& source, const std::filesystem::path& data_folder) {
  ModelProto proto = parse(source);
  proto.nodes = inline_functions(std::move(proto.nodes), proto.functions);
  refuse_unknown_operators(proto.nodes);
  TensorReader reader(source, data_folder);
  Model model{.graph = build_graph(proto, reader), .warnings = version_warnings(proto)};
  model.info = std::move(proto.info);
  // Callers size their buffers by this type, so a stale annotation must not stand.
  for (std::size_t i = 0; i < model.info.outputs.size(); ++i) {
    model.info.outputs[i].type = model.graph.outputs()[i]->type;
  }
  return model;
}

File open_model(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    invalid("it is a folder; give the path of the .onnx file in it");
  }
  return File(path);
}

/// Calls `read`. Its errors name the model, and what is invalid in them is the model.
template <class Read>
auto reading(const std::string& model, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    const bool is_invalid = error.code() == ErrorCode::InvalidArgument;
    fail(is_invalid ? ErrorCode::InvalidModel : error.code(), "{}: {}", model, error.what());
  }
}

template <class Read>
auto with_source(const std::filesystem::path& path, const Read& read) {
  return reading(format("model \"{}\"", display(path)), [&] {
    File file = open_model(path);
    Source source(file);
    return read(source);
  });
}

template <class Read>
auto with_source(std::span<const std::byte> bytes, const Read& read) {
  Source source(bytes);
  return reading(format("model of {} bytes", bytes.size()), [&] { return read(source); });
}

ModelInfo info_from(Source& source) { return parse(source).info; }

}  // namespace

Model import_model(const std::filesystem::path& path, const std::filesystem::path& data_folder) {
  // Links are not resolved first: in Hugging Face's cache, only the links have the files' names.
  const std::filesystem::path beside = path.has_parent_path() ? path.parent_path() : ".";
  return with_source(path, [&](Source& source) {
    return import_from(source, data_folder.empty() ? beside : data_folder);
  });
}

Model import_model(std::span<const std::byte> bytes, const std::filesystem::path& data_folder) {
  return with_source(bytes, [&](Source& source) { return import_from(source, data_folder); });
}

ModelInfo read_info(const std::filesystem::path& path) { return with_source(path, info_from); }

ModelInfo read_info(std::span<const std::byte> bytes) { return with_source(bytes, info_from); }

std::vector<std::string> supported_operators() {
  std::vector<std::string> types(kImporterOperators.begin(), kImporterOperators.end());
  for (const std::string_view type : ops::operator_types()) types.emplace_back(type);
  for (const Lowering& lowering : lowerings()) types.emplace_back(lowering.type);
  std::ranges::sort(types);
  return types;
}

}  // namespace ferrule::onnx
