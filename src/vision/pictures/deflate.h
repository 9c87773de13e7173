#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ferrule::vision {

/// A zlib stream (RFC 1950 and 1951) of data that is not empty: one block of Huffman codes, with
/// runs of zeros as its only matches. That suits the differences between a photograph's pixels.
std::vector<std::uint8_t> zlib_stream(std::span<const std::uint8_t> data);

}  // namespace ferrule::vision
