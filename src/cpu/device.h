#pragma once

#include <memory>
#include <string_view>

#include "runtime/device.h"

namespace ferrule::cpu {

inline constexpr int kMaxThreads = 1024;

/// `FERRULE_THREADS`, or else the cores that this process may use.
int default_threads();

/// The size of the CPU's pool, or 0 for another device.
int threads_of(const runtime::Device& device);

/// The CPU, with a pool of its own. It uses the instruction set named, or else the one that
/// `FERRULE_ISA` names, or else the best that the processor has.
std::shared_ptr<const runtime::Device> make_device(int threads,
                                                   std::string_view instruction_set = {});

}  // namespace ferrule::cpu
