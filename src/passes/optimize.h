#pragma once

#include <cstdint>

#include "base/cancellation.h"
#include "graph/graph.h"

namespace ferrule::passes {

/// Some rewrites make operators that only the CPU has fast kernels for.
enum class Target : std::uint8_t { Cpu, Gpu };

/// Does the next two in turn. The graph computes the same outputs afterwards, up to rounding.
void optimize(Graph& graph, Target target = Target::Cpu, const Cancellation& cancelled = {});

/// Runs every rewrite, in order.
void rewrite(Graph& graph, Target target = Target::Cpu, const Cancellation& cancelled = {});

/// Turns neighbouring element-wise operators into FusedElementwise or, on the CPU, into the program
/// of the epilogue ahead of them, in bodies too. No rewrite may follow, since none looks inside.
void fuse_elementwise(Graph& graph, Target target = Target::Cpu,
                      const Cancellation& cancelled = {});

}  // namespace ferrule::passes
