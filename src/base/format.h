#pragma once

#include <fmt/core.h>

#include <string>

namespace ferrule {

std::string format_arguments(fmt::string_view text, fmt::format_args arguments);

/// `fmt::format`, compiled once for the whole library. It ignores the locale.
template <class... Args>
std::string format(fmt::format_string<const Args&...> text, const Args&... arguments) {
  return format_arguments(text, fmt::make_format_args(arguments...));
}

}  // namespace ferrule
