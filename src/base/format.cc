// The one place where fmt's implementation is compiled.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include "base/format.h"

namespace ferrule {

std::string format_arguments(fmt::string_view text, fmt::format_args arguments) {
  return fmt::vformat(text, arguments);
}

}  // namespace ferrule
