#pragma once

#include <cstdint>

#include "base/cancellation.h"
#include "graph/graph.h"

namespace ferrule::passes {

/// Some rewrites make operators that only the CPU has fast kernels for.
enum class Target : std::uint8_t { Cpu, Gpu };

/// Runs every rewrite, in order. The graph computes the same outputs afterwards, up to rounding.
void optimize(Graph& graph, Target target = Target::Cpu, const Cancellation& cancelled = {});

}  // namespace ferrule::passes
