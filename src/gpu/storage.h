#pragma once

#include <vector>

#include "runtime/binding.h"

// Which float32 values are stored as float16.
namespace ferrule::gpu {

/// Per value of the segment. One is a half if a reader rounds it so anyway, and its writer and all
/// its other readers can do with that. So logits, box coordinates and all that leaves the segment
/// keep their bits.
std::vector<bool> find_halves(const runtime::Segment& segment);

/// Runs a step's plain kernel on the host, which takes such values as the floats that they stand
/// for.
void run_plain_in_floats(const runtime::Command& command, const runtime::Segment& segment,
                         runtime::Stream& stream);

}  // namespace ferrule::gpu
