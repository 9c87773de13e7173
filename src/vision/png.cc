#include "vision/png.h"

#include <algorithm>
#include <array>

#include "vision/deflate.h"
#include "vision/size.h"

namespace ferrule::vision {
namespace {

constexpr std::array<std::uint32_t, 256> kCrcOfByte = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0xEDB88320);
    table[byte] = crc;
  }
  return table;
}();

/// Each byte less the one above it, and a filter's number before each row.
std::vector<std::uint8_t> filtered_rows(const Picture& picture) {
  constexpr std::uint8_t kNoFilter = 0;
  constexpr std::uint8_t kUpFilter = 2;
  const std::size_t stride = picture.width() * kChannels;
  std::vector<std::uint8_t> rows((1 + stride) * picture.height());
  const std::uint8_t* in = picture.pixels().data();
  std::uint8_t* out = rows.data();
  *out++ = kNoFilter;
  out = std::copy_n(in, stride, out);
  for (int y = 1; y < picture.height(); ++y, in += stride) {
    *out++ = kUpFilter;
    out = std::transform(in + stride, in + 2 * stride, in, out, [](auto below, auto above) {
      return static_cast<std::uint8_t>(below - above);
    });
  }
  return rows;
}

void append_big_endian(std::vector<std::uint8_t>& bytes, std::size_t number) {
  for (int shift = 24; shift >= 0; shift -= 8) {
    bytes.push_back(static_cast<std::uint8_t>(number >> shift));
  }
}

void append_chunk(std::vector<std::uint8_t>& file, std::string_view type,
                  std::span<const std::uint8_t> data) {
  append_big_endian(file, data.size());
  file.insert(file.end(), type.begin(), type.end());
  file.insert(file.end(), data.begin(), data.end());
  append_big_endian(file, png_checksum(std::span(file).last(type.size() + data.size())));
}

}  // namespace

std::uint32_t png_checksum(std::span<const std::uint8_t> chunk) {
  std::uint32_t crc = UINT32_MAX;
  for (const std::uint8_t byte : chunk) crc = kCrcOfByte[(crc ^ byte) & 0xFF] ^ (crc >> 8);
  return ~crc;
}

std::vector<std::byte> encode_png(const Picture& picture) {
  std::vector<std::uint8_t> header;
  append_big_endian(header, picture.width());
  append_big_endian(header, picture.height());
  header.insert(header.end(), {8, 2, 0, 0, 0});  // Eight bits of RGB, not interlaced.

  std::vector<std::uint8_t> file(kPngSignature.begin(), kPngSignature.end());
  append_chunk(file, "IHDR", header);
  append_chunk(file, "IDAT", deflate(filtered_rows(picture)));
  append_chunk(file, "IEND", {});
  const std::span<const std::byte> bytes = std::as_bytes(std::span(file));
  return {bytes.begin(), bytes.end()};
}

}  // namespace ferrule::vision
