#include "onnx/problems.h"

#include <string_view>

#include "base/format.h"
#include "onnx/build_graph.h"

namespace ferrule::onnx {
namespace {

/// A message without the `node "name" (Op): ` at its start. That of a composed node has two.
std::string reason_in(std::string_view message, const NodeProto& node) {
  const std::string start = format("node \"{}\" (", node.name);
  while (message.starts_with(start)) {
    const std::size_t end = message.find("): ", start.size());
    if (end == std::string_view::npos) break;
    message.remove_prefix(end + 3);
  }
  return std::string(message);
}

}  // namespace

bool Problems::passes(const NodeProto* node, const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::OutOfMemory) throw;
    const bool is_invalid = error.code() == ErrorCode::InvalidArgument;
    const ErrorCode code = is_invalid ? ErrorCode::InvalidModel : error.code();
    if (node == nullptr) {
      all.push_back({.reason = error.what(), .code = code});
    } else {
      all.push_back({node->index, node->name, node->type, reason_in(error.what(), *node), code});
    }
    return false;
  }
}

bool Problems::knows_operators(const NodeProto& node, const CustomOperators& custom) {
  const std::size_t before = all.size();
  const auto check = [&](const NodeProto& each) {
    if (is_supported(each.type, custom)) return;
    all.push_back({node.index, each.name, each.type, "the operator is not supported",
                   ErrorCode::Unsupported});
  };
  check(node);
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph) for_each_node(attribute.graph->nodes, check);
  }
  return all.size() == before;
}

}  // namespace ferrule::onnx
