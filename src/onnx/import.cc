#include "onnx/import.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <system_error>
#include <unordered_set>
#include <utility>

#include "base/shape.h"
#include "graph/declared.h"
#include "onnx/axis_sizes.h"
#include "onnx/build_graph.h"
#include "onnx/control_flow.h"
#include "onnx/foreign_files.h"
#include "onnx/functions.h"
#include "onnx/lowering.h"
#include "onnx/nchwc.h"
#include "onnx/opsets.h"
#include "onnx/ort_format.h"
#include "onnx/split.h"
#include "ops/table.h"

namespace ferrule::onnx {
namespace {

/// What a user can do about an operator that is missing.
std::string next_step(std::string_view type, const CustomOperators& custom) {
  const auto without_domain = [](std::string_view of) {
    return of.substr(of.find_last_of(".:") + 1);
  };
  for (const CustomOperator& each : custom.all) {
    if (without_domain(each.type) != without_domain(type)) continue;
    return format(
        "The options have an operator \"{}\", and the model needs \"{}\", with that domain.",
        each.type, type);
  }
  const std::string_view domain = type.substr(0, type.rfind('.') + 1);
  for (const CustomOperator& each : custom.all) {
    if (domain.empty() || each.library.empty() || !each.type.starts_with(domain)) continue;
    return format(
        "The library \"{}\" serves that domain, and lacks {}: register a release that has it, or "
        "write it as a custom operator.",
        display(each.library), type);
  }
  if (type.starts_with("ai.onnx.contrib.") || type.starts_with("com.microsoft.extensions.")) {
    return "Register the library of onnxruntime-extensions, with register_custom_ops_library or "
           "--custom-ops.";
  }
  if (type.starts_with("org.pytorch.aten.") || type == "ATen") {
    return "PyTorch's exporter had no ONNX operator for a part: export the model again, with a "
           "newer opset and without the ATen fallback.";
  }
  if (type.starts_with("com.microsoft.") || type.starts_with("com.ms.internal.")) {
    return "ONNX Runtime's tools wrote this for one of its providers: load the model as it was "
           "before they optimised it, or add a custom operator.";
  }
  return "If a library has them, register it with register_custom_ops_library or --custom-ops. "
         "Otherwise export the model without them, or write them as custom operators, in "
         "SessionOptions' operators.";
}

void refuse_unknown_operators(const std::vector<NodeProto>& nodes, const CustomOperators& custom) {
  constexpr std::size_t kNamesShown = 3;
  std::map<std::string_view, std::vector<std::string_view>> unknown;
  for_each_node(nodes, [&](const NodeProto& node) {
    if (!is_supported(node.type, custom)) unknown[node.type].push_back(node.name);
  });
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
  unsupported("these operators are not supported: {}. {}", list,
              next_step(unknown.begin()->first, custom));
}

std::vector<std::string> version_warnings(const ModelProto& model) {
  std::int64_t opset = 0;
  for (const NodeProto& node : model.graph.nodes) opset = std::max(opset, node.opset);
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

void add_outputs(GraphProto& graph, std::span<const std::string> names) {
  if (names.empty()) return;
  std::unordered_set<std::string_view> defined;
  for (const TensorInfo& input : graph.inputs) defined.insert(input.name);
  for (const TensorProto& weight : graph.initializers) defined.insert(weight.name);
  for (const NodeProto& node : graph.nodes)
    defined.insert(node.outputs.begin(), node.outputs.end());
  std::unordered_set<std::string> listed;
  for (const TensorInfo& output : graph.outputs) listed.insert(output.name);
  for (const std::string& name : names) {
    if (name.empty() || !defined.contains(name)) {
      throw BadOption(format("extra_outputs: the model's main graph has no tensor \"{}\"", name));
    }
    if (listed.insert(name).second) graph.outputs.push_back({name});
  }
}

std::optional<std::vector<Dimension>> inferred_shape(const Fact& fact) {
  if (!fact.shape || is_container(fact.type)) return std::nullopt;
  std::vector<Dimension> shape;
  for (const Dim& dim : fact.dims()) {
    shape.push_back({dim.is_constant() ? std::optional(dim.value()) : std::nullopt});
  }
  return shape;
}

/// The graph with all the weights fed that may be. None if it cannot run so.
std::optional<Graph> with_all_fed(GraphProto graph, TensorReader& reader,
                                  const CustomOperators& custom) {
  make_inputs(graph, std::exchange(graph.weight_inputs, {}));
  try {
    return build_graph(graph, reader, custom);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Unsupported && error.code() != ErrorCode::InvalidArgument) throw;
    return std::nullopt;
  }
}

/// Inlines the functions, but for those that a custom operator takes the place of.
CustomOperators flatten(ModelProto& proto, const SessionOptions& options) {
  CustomOperators custom{options.operators, proto.info.opsets};
  std::erase_if(proto.functions,
                [&](const auto& function) { return custom.find(function.first.first) != nullptr; });
  proto.graph.nodes = inline_functions(std::move(proto.graph.nodes), proto.functions);
  return custom;
}

/// optimum's exporter loads a model without optimising it, to find the axes that have only a name.
void keep_named_axes(TensorInfo& output, const TensorInfo& declared) {
  if (!declared.shape || declared.shape->size() != output.shape->size()) return;
  for (std::size_t axis = 0; axis < declared.shape->size(); ++axis) {
    if (!(*declared.shape)[axis].name.empty()) (*output.shape)[axis] = (*declared.shape)[axis];
  }
}

Model import_parsed(ModelProto proto, TensorReader& reader, const SessionOptions& options) {
  GraphProto& graph = proto.graph;
  add_outputs(graph, options.extra_outputs);
  fix_axes(proto, options);
  const CustomOperators custom = flatten(proto, options);
  refuse_unknown_operators(graph.nodes, custom);
  mark_block_size(graph, reader);
  Model model{.graph = build_graph(graph, reader, custom), .warnings = version_warnings(proto)};
  model.info = std::move(proto.info);
  // The shapes that are reported must hold whatever a run feeds.
  const std::optional<Graph> open = model.info.overridable_initializers.empty()
                                        ? std::nullopt
                                        : with_all_fed(graph, reader, custom);
  std::vector<TensorInfo>& outputs = model.info.outputs;
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    if (i == outputs.size()) outputs.push_back({graph.outputs[i].name});
    const TensorInfo declared = outputs[i];
    complete_shape(outputs[i], *(open ? *open : model.graph).outputs()[i]);
    if (!options.optimize) keep_named_axes(outputs[i], declared);
    // Callers size their buffers by this type, so a stale annotation must not stand.
    outputs[i].type = model.graph.outputs()[i]->type;
  }
  return model;
}

Model import_from(TensorReader reader, const SessionOptions& options) {
  ModelProto proto = parse(reader.source());
  if (proto.info.overridable_initializers.empty() && options.weights.empty())
    return import_parsed(std::move(proto), reader, options);
  return import_split(split_off_weights(reader, options.weights), options);
}

File open_model(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    invalid("it is a folder; give the path of the .onnx file in it");
  }
  return File(path);
}

template <class Read>
auto as_onnx(Source& source, const Read& read) {
  if (!is_ort_format(source)) return read(source);
  const std::string converted = ort_format_to_onnx(source);
  Source onnx(std::as_bytes(std::span(converted)));
  return read(onnx);
}

template <class Read>
auto with_source(const std::filesystem::path& path, const Read& read) {
  return reading(name_of(path), [&] {
    File file = open_model(path);
    Source source(file);
    return as_onnx(source, read);
  });
}

template <class Read>
auto with_source(std::span<const std::byte> bytes, const Read& read, const std::string& name = {}) {
  Source source(bytes);
  return reading(name.empty() ? name_of(bytes) : name, [&] { return as_onnx(source, read); });
}

/// Links are not resolved first: in Hugging Face's cache, only the links have the files' names.
std::filesystem::path data_folder_of(const std::filesystem::path& model,
                                     const std::filesystem::path& given) {
  if (!given.empty()) return given;
  return model.has_parent_path() ? model.parent_path() : ".";
}

SplitModel split_from(TensorReader reader, const SessionOptions& options) {
  parse(reader.source());
  return split_off_weights(reader, options.weights);
}

std::vector<std::filesystem::path> data_files_in(Source& source,
                                                 const std::filesystem::path& data_folder) {
  std::vector<std::filesystem::path> files;
  if (data_folder.empty()) return files;
  parse(source);
  for (const std::string& location : external_locations(source)) {
    try {
      files.push_back(join(data_folder, std::u8string(location.begin(), location.end())));
    } catch (const std::system_error&) {  // On Windows, no file has a name that is not UTF-8.
    }
  }
  return files;
}

ModelInfo info_from(Source& source) { return parse(source).info; }

}  // namespace

std::string name_of(const std::filesystem::path& path) {
  return format("model \"{}\"", display(path));
}

std::string name_of(std::span<const std::byte> bytes) {
  return format("model of {} bytes", bytes.size());
}

Model import_model(const std::filesystem::path& path, const SessionOptions& options) {
  const std::filesystem::path folder = data_folder_of(path, options.data_folder);
  return with_source(path, [&](Source& source) {
    return import_from({source, folder, options.data_files, options.cancelled}, options);
  });
}

Model import_model(std::span<const std::byte> bytes, const SessionOptions& options,
                   const std::string& name) {
  const auto read = [&](Source& source) {
    return import_from({source, options.data_folder, options.data_files, options.cancelled},
                       options);
  };
  return with_source(bytes, read, name);
}

ModelInfo read_info(const std::filesystem::path& path) { return with_source(path, info_from); }

ModelInfo read_info(std::span<const std::byte> bytes) { return with_source(bytes, info_from); }

std::vector<std::filesystem::path> data_files(const std::filesystem::path& path,
                                              const std::filesystem::path& data_folder) {
  return with_source(path, [&](Source& source) {
    return data_files_in(source, data_folder_of(path, data_folder));
  });
}

std::vector<std::filesystem::path> data_files(std::span<const std::byte> bytes,
                                              const std::filesystem::path& data_folder) {
  return with_source(bytes, [&](Source& source) { return data_files_in(source, data_folder); });
}

SplitModel split_model(const std::filesystem::path& path, const SessionOptions& options) {
  const std::filesystem::path folder = data_folder_of(path, options.data_folder);
  return with_source(path, [&](Source& source) {
    return split_from({source, folder, options.data_files, options.cancelled}, options);
  });
}

SplitModel split_model(std::span<const std::byte> bytes, const SessionOptions& options) {
  return with_source(bytes, [&](Source& source) {
    return split_from({source, options.data_folder, options.data_files, options.cancelled},
                      options);
  });
}

SplitModel with_given_weights(SplitModel split, const SessionOptions& options) {
  if (options.weights.empty()) return split;
  Source source(split.model.bytes());
  return split_from({source, split.weights, options.cancelled}, options);
}

Model import_split(const SplitModel& split, const SessionOptions& options) {
  Source source(split.model.bytes());
  TensorReader reader(source, split.weights, options.cancelled);
  Model model = import_parsed(parse(source), reader, options);
  model.warnings.insert(model.warnings.end(), split.warnings.begin(), split.warnings.end());
  if (!model.info.overridable_initializers.empty()) model.source = split;
  return model;
}

Model import_with_fed_weights(const SplitModel& split, std::span<const std::size_t> fed,
                              const SessionOptions& options) {
  Source source(split.model.bytes());
  TensorReader reader(source, split.weights, options.cancelled);
  ModelProto proto = parse(source);
  const std::vector<TensorInfo> all = std::exchange(proto.info.overridable_initializers, {});
  for (const std::size_t position : fed) proto.info.inputs.push_back(all.at(position));
  make_inputs(proto.graph, std::span(proto.info.inputs).last(fed.size()));
  return import_parsed(std::move(proto), reader, options);
}

ModelInfo read_split_info(const Blob& model) {
  Source source(model.bytes());
  return info_from(source);
}

std::vector<BuildProblem> find_problems(const SplitModel& split, const InputShapes& shapes,
                                        const SessionOptions& options) {
  Source source(split.model.bytes());
  ModelProto proto = parse(source);
  narrow_inputs(proto.graph.inputs, shapes);
  const CustomOperators custom = flatten(proto, options);
  TensorReader reader(source, split.weights, options.cancelled);
  mark_block_size(proto.graph, reader);
  std::vector<BuildProblem> problems = problems_in(proto.graph, reader, custom);
  std::ranges::stable_sort(problems, {}, &BuildProblem::node_index);
  return problems;
}

void narrow_inputs(std::vector<TensorInfo>& inputs, const InputShapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(inputs, name, &TensorInfo::name);
    if (input == inputs.end()) {
      throw BadOption(format("shapes: the model has no input \"{}\"", name));
    }
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
        !allows_shape(*input, shape)) {
      throw BadOption(format("shapes: input \"{}\": expected {}, got {}", name, describe(*input),
                             to_string(shape)));
    }
    input->shape.emplace();
    for (const int64_t size : shape) input->shape->push_back({size});
  }
}

void complete_shape(TensorInfo& output, const Fact& fact) {
  std::optional<std::vector<Dimension>> inferred = inferred_shape(fact);
  if (!inferred) return;
  if (!output.shape || inferred->size() != output.shape->size()) {
    output.shape = std::move(inferred);
    return;
  }
  for (std::size_t axis = 0; axis < inferred->size(); ++axis) {
    if ((*inferred)[axis].size) (*output.shape)[axis] = (*inferred)[axis];
  }
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> types(kImporterOperators.begin(), kImporterOperators.end());
  types.insert(types.end(), kControlOperators.begin(), kControlOperators.end());
  for (const std::string_view type : ops::operator_types()) types.emplace_back(type);
  for (const Lowering& lowering : lowerings()) types.emplace_back(lowering.type);
  std::ranges::sort(types);
  return types;
}

}  // namespace ferrule::onnx
