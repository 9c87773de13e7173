#pragma once

#include <fmt/core.h>

#include <string>

namespace ferrule {

std::string format_arguments(fmt::string_view text, fmt::format_args arguments);

/// `fmt::format`, compiled once for the whole library. It ignores the locale.
/// An object, so that an argument from `std` does not bring in `std::format` beside it.
struct Formatter {
  template <class... Args>
  std::string operator()(fmt::format_string<const Args&...> text, const Args&... arguments) const {
    return format_arguments(text, fmt::make_format_args(arguments...));
  }
};
inline constexpr Formatter format;

}  // namespace ferrule
