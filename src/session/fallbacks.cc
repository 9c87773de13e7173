#include "session/fallbacks.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/format.h"
#include "graph/control.h"
#include "ops/products/attention.h"
#include "ops/products/cache.h"
#include "ops/products/fused.h"
#include "ops/products/matmul.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"
#include "ops/windows/conv.h"

namespace ferrule::session {
namespace {

// Work is counted in elements that are read or written.

/// A GPU does about so many multiplications in the time of one.
constexpr double kProductsPerElement = 64;

/// Stands for a size that only a run knows.
constexpr double kOpenSize = 32;

/// A step with less is shape arithmetic or the like, and does not count.
constexpr double kCheapStep = 1 << 12;

/// The host's steps are worth a warning if they have so much work in all, and then either this
/// share of the model's, or are so many that the waits for their copies add up.
constexpr double kMuchWork = 1 << 19;
constexpr double kLargeShare = 0.05;
constexpr int kManySteps = 16;

constexpr std::size_t kMostNamed = 5;

double volume(std::span<const Dim> dims) {
  double count = 1;
  for (const Dim& dim : dims)
    count *= dim.is_constant() ? static_cast<double>(dim.value()) : kOpenSize;
  return count;
}

/// An open batch counts as one.
double volume(const Value* value) {
  if (value == nullptr || !value->shape) return 0;
  const std::span<const Dim> dims = value->dims();
  return volume(dims.subspan(dims.size() > 1 && !dims[0].is_constant() ? 1 : 0));
}

/// How many products each element of the output sums.
double depth_of(const Node& node) {
  const auto* quantized = node.as<ops::QuantizedProduct>();
  const bool convolves = node.as<ops::Conv>() || node.as<ops::FusedConv>() ||
                         node.as<ops::ConvTranspose>() || node.as<ops::ConvInteger>() ||
                         (quantized != nullptr && quantized->conv);
  const bool multiplies = quantized != nullptr || node.as<ops::Linear>() ||
                          node.as<ops::MatMul>() || node.as<ops::Gemm>() ||
                          node.as<ops::Attention>() || node.op->name() == "MatMulInteger";
  if (!convolves && !multiplies) return 0;
  const Value& factor = *node.inputs[convolves ? 1 : 0];
  if (!factor.shape || factor.rank() == 0) return 0;
  const std::span<const Dim> dims = factor.dims();
  return volume(convolves ? dims.subspan(1) : dims.last(1));
}

double work_of(const Node& node) {
  if (node.as<ControlOp>() != nullptr || node.op->reads_only_shapes()) return 0;
  double work = volume(node.outputs[0]) * depth_of(node) / kProductsPerElement;
  for (const Value* output : node.outputs) work += volume(output);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.op->moves(i) && !ops::is_only_measured(*node.op, i)) work += volume(node.inputs[i]);
  }
  return work;
}

}  // namespace

struct WorkEstimate::Tally {
  struct Sum {
    double work = 0;
    int steps = 0;
  };

  double on_device = 0;
  Sum on_host;
  std::map<std::string, Sum> operators;  // Those on the host.
};

// NOLINTNEXTLINE(misc-no-recursion): the importer limits how deep bodies nest.
void WorkEstimate::add(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    work_[{node->op, node->name}] = work_of(*node);
    for (const Graph& body : node->bodies) add(body);
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
void WorkEstimate::count(const runtime::Plan& plan, Tally& tally) const {
  const auto take = [&](const auto& step, bool is_remote) {
    const double work = work_.at({step.op, step.name});
    if (is_remote) tally.on_device += work;
    if (is_remote || work < kCheapStep) return;
    for (Tally::Sum* sum : {&tally.on_host, &tally.operators[std::string(step.op->name())]}) {
      sum->work += work;
      ++sum->steps;
    }
  };
  for (const runtime::Segment& segment : plan.segments) {
    for (const runtime::Step& step : segment.steps) {
      if (step.kind == runtime::Step::Kind::Kernel) take(step, step.kernel->is_remote());
    }
    for (const runtime::EagerStep& step : segment.eager_steps) {
      take(step, false);
      for (const auto& body : step.bodies) count(*body, tally);
    }
  }
}

std::optional<std::string> WorkEstimate::check_fallbacks(const runtime::Plan& plan) const {
  Tally tally;
  count(plan, tally);
  const auto [work, steps] = tally.on_host;
  if (work < kMuchWork || (work < kLargeShare * (work + tally.on_device) && steps < kManySteps)) {
    return std::nullopt;
  }
  std::vector<std::pair<std::string, Tally::Sum>> operators(tally.operators.begin(),
                                                            tally.operators.end());
  std::ranges::stable_sort(operators, std::greater(),
                           [](const auto& entry) { return entry.second.work; });
  std::string names;
  for (const auto& [name, sum] :
       std::span(operators).first(std::min(operators.size(), kMostNamed))) {
    names += format("{}{} {}", names.empty() ? "" : ", ", sum.steps, name);
  }
  if (operators.size() > kMostNamed) names += " and others";
  const std::string device = plan.device->name();
  return format(
      "much of the model's work runs on the CPU, since {} has no kernel for these steps: {}. The "
      "device \"cpu\" may be faster. `ferrule inspect MODEL --device {}` shows where each step "
      "runs",
      device, names, device);
}

}  // namespace ferrule::session
