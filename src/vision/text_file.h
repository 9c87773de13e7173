#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "vision/whole_file.h"

namespace ferrule::vision {

/// UTF-16 is known by its byte order mark. All else is taken for UTF-8.
std::string text_of(std::span<const std::byte> file);

/// Without what does not show at its ends: spaces, byte order marks, and DOS's end of file.
std::string_view trimmed(std::string_view text);

/// Gives `parse` a file's text, in UTF-8. Errors gain the file's name.
template <class Parse>
auto parse_text_file(const std::filesystem::path& path, const Parse& parse) {
  constexpr std::uint64_t kMostBytes = 1 << 24;
  return parse_file(path, kMostBytes,
                    [&](std::span<const std::byte> file) { return parse(text_of(file)); });
}

}  // namespace ferrule::vision
