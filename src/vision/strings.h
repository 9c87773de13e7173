#pragma once

#include <filesystem>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::vision {

/// Of ASCII's letters, whatever the host's locale.
inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

inline std::filesystem::path from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

/// The entries of a list that is separated as PATH is.
inline std::vector<std::string> entries_of(std::string_view list) {
#if defined(_WIN32)
  constexpr char kSeparator = ';';
#else
  constexpr char kSeparator = ':';
#endif
  std::vector<std::string> entries;
  for (const auto entry : std::views::split(list, kSeparator)) {
    entries.emplace_back(entry.begin(), entry.end());
  }
  return entries;
}

}  // namespace ferrule::vision
