#include "vision/drawing/font_tables.h"

#include <algorithm>
#include <cstdint>
#include <exception>
#include <map>
#include <vector>

#include "base/errors.h"
#include "base/files.h"

namespace ferrule::vision {
namespace {

struct FontTables {
  struct Place {
    std::uint32_t offset;
    std::uint32_t size;
  };

  std::filesystem::path path;  ///< Opened for each table, since there may be thousands of fonts.
  std::map<hb_tag_t, Place> places = {};
};

/// Big-endian, as all numbers in a font are.
std::vector<std::uint32_t> font_words(File& file, std::uint64_t offset, std::size_t count) {
  std::vector<std::uint8_t> bytes(4 * count);
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  std::vector<std::uint32_t> words(count);
  for (std::size_t i = 0; i < bytes.size(); ++i) words[i / 4] = words[i / 4] << 8 | bytes[i];
  return words;
}

hb_blob_t* read_font_table(hb_face_t*, hb_tag_t tag, void* user_data) {
  const auto& [path, places] = *static_cast<const FontTables*>(user_data);
  if (!places.contains(tag)) return nullptr;
  try {
    const auto [offset, size] = places.at(tag);
    auto bytes = std::make_unique_for_overwrite<char[]>(size);
    File(path).read(offset, std::as_writable_bytes(std::span(bytes.get(), size)));
    char* const data = bytes.release();
    return hb_blob_create(data, size, HB_MEMORY_MODE_WRITABLE, data,
                          [](void* owned) { delete[] static_cast<char*>(owned); });
  } catch (const std::exception&) {
    return nullptr;  // No exception may pass through HarfBuzz.
  }
}

}  // namespace

HarfBuzzPointer<hb_face_t> open_face(const std::filesystem::path& path) {
  constexpr std::uint32_t kCollection = 0x74746366;  // "ttcf"
  constexpr std::uint32_t kLargestTable = 1 << 28;
  File file(path);
  const std::vector<std::uint32_t> header = font_words(file, 0, 4);
  const std::uint64_t start = header[0] == kCollection ? header[3] : 0;
  const std::size_t count = font_words(file, start + 4, 1)[0] >> 16;
  const std::vector<std::uint32_t> records = font_words(file, start + 12, 4 * count);

  auto tables = std::make_unique<FontTables>(FontTables{path});
  for (std::size_t i = 0; i < records.size(); i += 4) {
    const FontTables::Place place = {records[i + 2], records[i + 3]};
    if (place.size > kLargestTable || std::uint64_t{place.offset} + place.size > file.size()) {
      invalid("the font is cut short, or has a table of more than {} bytes", kLargestTable);
    }
    tables->places.emplace(records[i], place);
  }
  return {hb_face_create_for_tables(read_font_table, tables.release(),
                                    [](void* owned) { delete static_cast<FontTables*>(owned); }),
          hb_face_destroy};
}

}  // namespace ferrule::vision
