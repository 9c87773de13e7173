#pragma once

#include <exception>
#include <new>
#include <stdexcept>
#include <utility>

#include "base/cancellation.h"
#include "base/float_mode.h"
#include "onnx/import.h"
#include "session/process.h"

namespace ferrule::session {

/// Calls `action` for a caller of the public API, who learns of exhausted memory through an Error.
template <class Action>
auto at_boundary(const Action& action) {
  watch_for_exit();
  struct AtEnd {
    ~AtEnd() { keep_exit_hook_first(); }
  } const at_end;
  try {
    return action();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::DeviceUnavailable) linger_if_exiting();
    throw;
  } catch (const Interrupted& interrupted) {
    std::rethrow_exception(interrupted.cause);
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::OutOfMemory, "out of memory");
  } catch (const std::length_error&) {
    throw Error(ErrorCode::OutOfMemory, "out of memory");
  }
}

/// A callback that gets the floating-point mode that this thread has now.
inline Cancellation in_this_mode(Cancellation cancelled) {
  if (!cancelled) return {};
  return [cancelled = std::move(cancelled), mode = FloatModeScope(standard_float_mode()).outer()] {
    const FloatModeScope callers(mode);
    return cancelled();
  };
}

/// `at_boundary` for a load, where whatever is invalid is the model's fault. A load computes
/// constants, which must not depend on the host's floating-point mode.
template <class Action>
auto while_loading(const Action& action) {
  const FloatModeScope mode(standard_float_mode());
  return at_boundary([&] {
    try {
      return action();
    } catch (const onnx::BadOption&) {
      throw;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidArgument) throw;
      throw Error(ErrorCode::InvalidModel, error.what());
    }
  });
}

}  // namespace ferrule::session
