#pragma once

#include <cstdint>

#include "base/system.h"

namespace ferrule::vision {

/// The process in which an object has started its threads.
class ThreadsHome {
 public:
  /// False in the child of a fork, and once Windows has killed them at exit. Whatever they used
  /// must then be left alone: they may have held its locks.
  bool has_threads() const { return id_ == process_id() && !is_detaching(); }

  /// Whether this thread can also wait for their end.
  bool can_join() const { return has_threads() && !holds_loader_lock(); }

 private:
  std::int64_t id_ = process_id();
};

}  // namespace ferrule::vision
