#pragma once

#include <new>

#include "ferrule/error.h"

namespace ferrule::session {

/// Calls `action` for a caller of the public API, who learns of exhausted memory through an Error.
template <class Action>
auto at_boundary(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::OutOfMemory, "out of memory");
  }
}

/// The same for a load, where whatever is invalid is the model's fault.
template <class Action>
auto while_loading(const Action& action) {
  try {
    return at_boundary(action);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidArgument) throw;
    throw Error(ErrorCode::InvalidModel, error.what());
  }
}

}  // namespace ferrule::session
