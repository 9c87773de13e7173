#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule::vision {

/// The unsigned number of `width` bytes at `offset`, or 0 if `bytes` ends before it does.
inline std::uint32_t number_at(std::string_view bytes, std::uint64_t offset, std::size_t width,
                               bool big_endian = false) {
  if (offset > bytes.size() || width > bytes.size() - offset) return 0;
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < width; ++i) {
    const char byte = bytes[offset + (big_endian ? i : width - 1 - i)];
    value = (value << 8) | static_cast<std::uint8_t>(byte);
  }
  return value;
}

inline std::string_view as_chars(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

inline const std::uint8_t* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

}  // namespace ferrule::vision
