#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ferrule/picture.h"

namespace ferrule::vision {

inline constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1A\n";

/// The CRC of a chunk's type and data.
std::uint32_t png_checksum(std::span<const std::uint8_t> chunk);

/// stb's PNG writer takes longer over a photograph than a small detector does, and keeps writable
/// tables. This one uses one filter, and looks for no matches but runs.
std::vector<std::byte> encode_png(const Picture& picture);

}  // namespace ferrule::vision
