#pragma once

#include <functional>

namespace ferrule::cli {

/// Calls `work(0)` to `work(count - 1)`, each on a thread of its own and all starting together.
/// When all have ended, throws the first's exception that had one.
void on_threads(int count, const std::function<void(int)>& work);

}  // namespace ferrule::cli
