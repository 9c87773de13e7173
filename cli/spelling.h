#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Words as people type them.
namespace ferrule::cli {

/// The bytes in "4096", "512M", "1.5GB" or "2Gi". Each unit is 1024 of the one before.
std::optional<std::size_t> parse_size(const std::string& text);

/// The one of `known` that `word` is a slip for, or begins or extends. Empty if there is none.
std::string nearest_word(std::string_view word, const std::vector<std::string>& known);

}  // namespace ferrule::cli
