#pragma once

#include <string>
#include <string_view>

namespace ferrule::ops {

bool is_ascii(std::string_view text);

/// Throws unless the text is valid UTF-8.
std::u32string decode_utf8(std::string_view text);

std::string encode_utf8(std::u32string_view text);

/// Unicode's simple case mappings, which are one to one.
char32_t to_lower(char32_t letter);
char32_t to_upper(char32_t letter);

}  // namespace ferrule::ops
