#include "base/cancellation.h"

#include "base/errors.h"

namespace ferrule {

void stop_if(const Cancellation& cancelled) {
  try {
    if (cancelled && cancelled()) fail(ErrorCode::Cancelled, "the load was cancelled");
  } catch (...) {
    throw Interrupted(std::current_exception());
  }
}

}  // namespace ferrule
