// libpng takes longer to write a photograph than a small detector takes to search it. This uses one
// filter, and looks for no matches but runs.
#include <third_party/zlib.h>

#include <algorithm>
#include <span>

#include "vision/pictures/codecs.h"
#include "vision/pictures/deflate.h"
#include "vision/size.h"

namespace ferrule::vision {
namespace {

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
  const std::span chunk = std::span(file).last(type.size() + data.size());
  append_big_endian(file, crc32_z(0, chunk.data(), chunk.size()));
}

}  // namespace

std::vector<std::byte> encode_png(const Picture& picture) {
  std::vector<std::uint8_t> header;
  append_big_endian(header, picture.width());
  append_big_endian(header, picture.height());
  header.insert(header.end(), {8, 2, 0, 0, 0});  // Eight bits of RGB, not interlaced.

  std::vector<std::uint8_t> file(kPngSignature.begin(), kPngSignature.end());
  append_chunk(file, "IHDR", header);
  append_chunk(file, "IDAT", zlib_stream(filtered_rows(picture)));
  append_chunk(file, "IEND", {});
  const std::span<const std::byte> bytes = std::as_bytes(std::span(file));
  return {bytes.begin(), bytes.end()};
}

}  // namespace ferrule::vision
