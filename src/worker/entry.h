#pragma once

#include "ferrule/export.h"

namespace ferrule::isolation {

/// All of ferrule-worker. A wheel's library has it, so that the program needs no engine of its own.
FERRULE_API int worker_main(int count, char** words);

}  // namespace ferrule::isolation
