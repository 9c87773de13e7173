#pragma once

#include "base/format.h"
#include "ferrule/error.h"

namespace ferrule {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> text,
                       const Args&... arguments) {
  throw Error(code, format_arguments(text, fmt::make_format_args(arguments...)));
}

/// Throws InvalidArgument. During a load, the session reports it as InvalidModel.
template <class... Args>
[[noreturn]] void invalid(fmt::format_string<const Args&...> text, const Args&... arguments) {
  fail<Args...>(ErrorCode::InvalidArgument, text, arguments...);
}

/// Throws Unsupported: ONNX allows it, and ferrule does not have it.
template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> text, const Args&... arguments) {
  fail<Args...>(ErrorCode::Unsupported, text, arguments...);
}

/// Calls `action`. An Error from it gains the prefix that `where()` returns.
template <class Where, class Action>
decltype(auto) in_context(const Where& where, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", where(), error.what());
  }
}

}  // namespace ferrule
