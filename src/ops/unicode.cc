#include "ops/unicode.h"

#include <array>
#include <bit>
#include <cstdint>

#include "base/errors.h"

namespace ferrule::ops {
namespace {

/// Capitals from `first` to `last`, and the small letter of the first. Where that is its
/// neighbour, capitals and small letters alternate.
struct CaseRun {
  char32_t first;
  char32_t last;
  char32_t first_small;

  bool has_offset(char32_t offset) const {
    return offset <= last - first && (first_small != first + 1 || offset % 2 == 0);
  }
};

/// The first run that has a letter counts, so those that map only one way come last.
constexpr auto kCaseRuns = std::to_array<CaseRun>({
    {'A', 'Z', 'a'},          {0xC0, 0xD6, 0xE0},       {0xD8, 0xDE, 0xF8},
    {0x100, 0x12E, 0x101},    {0x132, 0x136, 0x133},    {0x139, 0x147, 0x13A},
    {0x14A, 0x176, 0x14B},    {0x178, 0x178, 0xFF},     {0x179, 0x17D, 0x17A},
    {0x18F, 0x18F, 0x259},    {0x1A0, 0x1A4, 0x1A1},    {0x1AF, 0x1AF, 0x1B0},
    {0x1CD, 0x1DB, 0x1CE},    {0x1DE, 0x1EE, 0x1DF},    {0x1F8, 0x21E, 0x1F9},
    {0x386, 0x386, 0x3AC},    {0x388, 0x38A, 0x3AD},    {0x38C, 0x38C, 0x3CC},
    {0x38E, 0x38F, 0x3CD},    {0x391, 0x3A1, 0x3B1},    {0x3A3, 0x3AB, 0x3C3},
    {0x400, 0x40F, 0x450},    {0x410, 0x42F, 0x430},    {0x460, 0x480, 0x461},
    {0x48A, 0x4BE, 0x48B},    {0x4C0, 0x4C0, 0x4CF},    {0x4C1, 0x4CD, 0x4C2},
    {0x4D0, 0x52E, 0x4D1},    {0x531, 0x556, 0x561},    {0x1E00, 0x1E94, 0x1E01},
    {0x1EA0, 0x1EFE, 0x1EA1}, {0xFF21, 0xFF3A, 0xFF41}, {'I', 'I', 0x131},
    {'S', 'S', 0x17F},        {0x130, 0x130, 'i'},      {0x39C, 0x39C, 0xB5},
    {0x3A3, 0x3A3, 0x3C2},
});

/// By the length of its encoding, the lowest code point that needs it.
constexpr auto kLowestOfLength = std::to_array<char32_t>({0, 0, 0x80, 0x800, 0x10000});

}  // namespace

std::u32string decode_utf8(std::string_view text) {
  std::u32string points;
  points.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<std::uint8_t>(text[at]);
    const std::size_t length = std::countl_one(lead);
    if (length == 0) {
      points.push_back(text[at++]);
      continue;
    }
    bool is_valid = length >= 2 && length <= 4 && length <= text.size() - at;
    char32_t point = lead & (0x7FU >> length);
    for (std::size_t i = 1; is_valid && i < length; ++i) {
      const auto byte = static_cast<std::uint8_t>(text[at + i]);
      is_valid = byte >> 6 == 2;
      point = (point << 6) | (byte & 0x3FU);
    }
    const bool is_surrogate = point >= 0xD800 && point <= 0xDFFF;
    if (!is_valid || point < kLowestOfLength[length] || point > 0x10FFFF || is_surrogate) {
      invalid("expected UTF-8, got a string with an invalid sequence at byte {}", at);
    }
    points.push_back(point);
    at += length;
  }
  return points;
}

std::string encode_utf8(std::u32string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  for (const char32_t point : text) {
    int rest = 0;
    while (rest < 3 && point >= kLowestOfLength[rest + 2]) ++rest;
    const char32_t marker = rest > 0 ? 0xFF80U >> rest : 0;
    bytes.push_back(static_cast<char>(marker | (point >> (6 * rest))));
    while (rest-- > 0) bytes.push_back(static_cast<char>(0x80U | ((point >> (6 * rest)) & 0x3FU)));
  }
  return bytes;
}

char32_t to_lower(char32_t letter) {
  if (letter > 'Z' && letter < 0x80) return letter;
  for (const CaseRun& run : kCaseRuns) {
    if (run.has_offset(letter - run.first)) return run.first_small + (letter - run.first);
  }
  return letter;
}

char32_t to_upper(char32_t letter) {
  if (letter < 'a') return letter;
  for (const CaseRun& run : kCaseRuns) {
    if (run.has_offset(letter - run.first_small)) return run.first + (letter - run.first_small);
  }
  return letter;
}

}  // namespace ferrule::ops
