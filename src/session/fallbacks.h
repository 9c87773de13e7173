#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "graph/graph.h"
#include "runtime/plan.h"

namespace ferrule::session {

/// A rough estimate of each node's work, which outlasts the graph that a plan is built from.
class WorkEstimate {
 public:
  explicit WorkEstimate(const Graph& graph) { add(graph); }

  /// A warning, if the graph's plan for a GPU leaves much of the work to the host.
  std::optional<std::string> check_fallbacks(const runtime::Plan& plan) const;

 private:
  struct Tally;

  void add(const Graph& graph);
  void count(const runtime::Plan& plan, Tally& tally) const;

  std::map<std::pair<OpPtr, std::string>, double> work_;  // By operator and name.
};

}  // namespace ferrule::session
