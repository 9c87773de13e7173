#pragma once

#include "base/cancellation.h"
#include "graph/graph.h"

namespace ferrule::passes {

/// Makes a graph and its bodies compute in float32 where the model has float16 or bfloat16, so that
/// the fusions and the tuned kernels apply. Inputs and outputs keep their types. `optimize` must
/// follow, since it refreshes the nodes.
///
/// Results are no longer rounded between operators. They still are for an operator that makes no
/// halves of them, such as IsInf or QuantizeLinear, and by the model's own Cast to halves, unless
/// that only ends a detour from halves through float32.
void widen_halves(Graph& graph, const Cancellation& cancelled = {});

}  // namespace ferrule::passes
