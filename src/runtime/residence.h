#pragma once

#include <cstddef>

#include "runtime/plan.h"

// Which of a plan's values can stay on its remote device between segments.
namespace ferrule::runtime {

/// Sets the plan's `slot_readers`, and the `source` of its segments' outputs. Its bodies have
/// theirs.
void find_residence(Plan& plan);

/// Who reads this input of an eager step.
Readers readers_of(const EagerStep& step, std::size_t input);

/// Whether the step is a Loop that only hands this input to its body, and then in its place the
/// body's output before it: `input - 1`.
bool is_loop_state(const EagerStep& step, std::size_t input);

/// Whether a remote device reads this input of the graph, and the host does not.
bool is_only_read_remotely(const Plan& plan, std::size_t input);

/// Whether a remote device makes this output of the graph by appending to a cache that does not
/// slide. That may be done in place: to do it again changes nothing.
bool appends_remotely(const Plan& plan, std::size_t output);

}  // namespace ferrule::runtime
