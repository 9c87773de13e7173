#include <algorithm>

#include "ops/movement/concat.h"
#include "ops/windows/max_pool_series.h"
#include "ops/windows/pool.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using Radii = std::array<int64_t, 2>;

/// If a MaxPool with a centred window and no stride makes these pictures.
std::optional<Radii> radii_of(const Value* value) {
  const Node* pool = made_by<ops::MaxPool>(value);
  if (pool == nullptr || pool->outputs.size() != 1 || value->type != DataType::Float32) return {};
  const ops::Window& window = pool->as<ops::MaxPool>()->window;
  if (window.kernel_shape.size() != 2 || window.auto_pad != ops::Window::AutoPad::NotSet) return {};
  Radii radii{};
  for (std::size_t axis = 0; axis < radii.size(); ++axis) {
    radii[axis] = window.kernel_shape[axis] / 2;
    if (window.kernel_shape[axis] % 2 == 0 || window.stride(axis) != 1 ||
        window.dilation(axis) != 1 || window.pad_begin(axis) != radii[axis] ||
        window.pad_end(axis) != radii[axis]) {
      return std::nullopt;
    }
  }
  return radii;
}

}  // namespace

bool fuse_max_pools(Graph& graph, Node& node) {
  const auto* concat = node.as<ops::Concat>();
  const Value* whole = node.outputs[0];
  if (concat == nullptr || !whole->shape || resolve_axis(concat->axis, whole->rank()) != 1)
    return false;
  std::vector<Value*> parts = node.inputs;
  const auto first =
      std::ranges::find_if(parts, [](const Value* part) { return radii_of(part).has_value(); });
  const std::optional<Radii> radii = first != parts.end() ? radii_of(*first) : std::nullopt;
  if (!radii) return false;
  auto last = first;
  while (last + 1 != parts.end() && radii_of(last[1]) == radii &&
         input(last[1]->producer) == *last && (*last)->uses.size() == 2 && !(*last)->is_output()) {
    ++last;
  }
  const int64_t count = last - first + 1;
  if (count < 2 || exclusive(*last) == nullptr ||
      std::ranges::max(*radii) > ops::MaxPoolSeries::kMaxReach / count) {
    return false;
  }
  Patch patch(graph, node);
  *first = Patch(graph, node, (*first)->producer)
               .add(ops::MaxPoolSeries(count, *radii), {input((*first)->producer)});
  parts.erase(first + 1, last + 1);
  return patch.apply(patch.add(node.op, parts));
}

}  // namespace ferrule::passes
