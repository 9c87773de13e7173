#pragma once

#include "session/isolation/system.h"

namespace ferrule::isolation {

/// Whether FERRULE_ISOLATE asks that every session be isolated.
bool isolates_all();

/// The worker program that goes with this library, and the environment as it is now. Throws
/// NotFound, with the places that it looked in.
Command worker_command();

}  // namespace ferrule::isolation
