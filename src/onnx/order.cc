#include "onnx/order.h"

#include <string_view>
#include <unordered_map>

#include "base/errors.h"

namespace ferrule::onnx {

std::vector<NodeProto*> running_order(std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }

  struct Progress {
    std::size_t inputs_seen = 0;
    bool started = false;
    bool placed = false;
  };
  std::vector<Progress> progress(nodes.size());
  std::vector<NodeProto*> order;
  std::vector<std::size_t> path;  // A depth-first search: each node here waits for the next.
  const auto visit = [&](std::size_t index) {
    if (progress[index].placed) return;
    if (progress[index].started) {
      invalid("the graph has a cycle through node \"{}\"", nodes[index].name);
    }
    progress[index].started = true;
    path.push_back(index);
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    visit(first);
    while (!path.empty()) {
      NodeProto& node = nodes[path.back()];
      Progress& state = progress[path.back()];
      if (state.inputs_seen < node.inputs.size()) {
        const auto producer = producers.find(node.inputs[state.inputs_seen++]);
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
