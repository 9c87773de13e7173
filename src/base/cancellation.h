#pragma once

#include <exception>
#include <functional>
#include <utility>

namespace ferrule {

/// Whether the caller wants a load to stop. It may be empty, and it may throw.
using Cancellation = std::function<bool()>;

/// Carries the reason to stop out of a load. It is no Error, since a load goes on past some errors
/// and rewords others. The public API throws `cause` in its place.
struct Interrupted : std::exception {
  explicit Interrupted(std::exception_ptr cause) : cause(std::move(cause)) {}

  std::exception_ptr cause;
};

/// Throws Interrupted if `cancelled` gives true or throws.
void stop_if(const Cancellation& cancelled);

}  // namespace ferrule
