#include "onnx/order.h"

#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"

namespace ferrule::onnx {

std::vector<std::string_view> captured_names(const NodeProto& node) {
  std::vector<std::string_view> names;
  std::unordered_set<std::string_view> listed;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const GraphProto& body = *attribute.graph;
    std::unordered_set<std::string_view> own{""};
    for (const TensorInfo& input : body.inputs) own.insert(input.name);
    for (const TensorProto& weight : body.initializers) own.insert(weight.name);
    for (const NodeProto& inner : body.nodes)
      own.insert(inner.outputs.begin(), inner.outputs.end());
    const auto read = [&](std::string_view name) {
      if (!own.contains(name) && listed.insert(name).second) names.push_back(name);
    };
    for (const NodeProto& inner : body.nodes) {
      for (const std::string& name : inner.inputs) read(name);
      for (const std::string_view name : captured_names(inner)) read(name);
    }
    for (const TensorInfo& output : body.outputs) read(output.name);
  }
  return names;
}

std::vector<const NodeProto*> running_order(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }

  struct Progress {
    std::vector<std::string_view> captures;
    std::size_t inputs_seen = 0;
    bool started = false;
    bool placed = false;
  };
  std::vector<Progress> progress(nodes.size());
  std::vector<const NodeProto*> order;
  std::vector<std::size_t> path;  // A depth-first search: each node here waits for the next.
  const auto visit = [&](std::size_t index) {
    if (progress[index].placed) return;
    if (progress[index].started) {
      invalid("the graph has a cycle through node \"{}\"", nodes[index].name);
    }
    progress[index].started = true;
    progress[index].captures = captured_names(nodes[index]);
    path.push_back(index);
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    visit(first);
    while (!path.empty()) {
      const NodeProto& node = nodes[path.back()];
      Progress& state = progress[path.back()];
      if (const std::size_t next = state.inputs_seen++;
          next < node.inputs.size() + state.captures.size()) {
        const auto producer =
            producers.find(next < node.inputs.size() ? node.inputs[next]
                                                     : state.captures[next - node.inputs.size()]);
        if (producer != producers.end()) visit(producer->second);
      } else {
        state.placed = true;
        order.push_back(&node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace ferrule::onnx
