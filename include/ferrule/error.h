#pragma once

#include <stdexcept>
#include <string>

#include "ferrule/export.h"

namespace ferrule {

/// The kind of an Error. Later releases may add kinds.
enum class ErrorCode {
  InvalidArgument,    ///< An input or an option is wrong.
  InvalidModel,       ///< The file is not a valid model.
  Unsupported,        ///< The model is valid, but ferrule cannot run it.
  NotFound,           ///< A file is missing or cannot be read.
  DeviceUnavailable,  ///< The device asked for is not there.
  OutOfMemory,        ///< Memory, or the session's limit on it, ran out.
  Cancelled,          ///< The caller stopped the run.
  TimedOut,           ///< The run passed its timeout.
  Closed,             ///< The session was closed.
  Failed,             ///< Anything else.
  WorkerCrashed,      ///< The process that an isolated session runs in has died.
};

/// What ferrule throws. The message names the cause, and a session stays usable afterwards.
class FERRULE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace ferrule
