#include "vision/text_file.h"

#include <array>
#include <optional>

#include "base/errors.h"
#include "vision/metadata.h"

namespace ferrule::vision {

std::string text_of(std::span<const std::byte> file) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  const bool is_big_endian = bytes.starts_with("\xFE\xFF");
  if (!is_big_endian && !bytes.starts_with("\xFF\xFE")) return std::string(bytes);
  std::u16string units;
  for (std::size_t i = 0; i + 1 < file.size(); i += 2) {
    const auto byte = [&](bool second) { return std::to_integer<int>(file[i + (second ? 1 : 0)]); };
    units += static_cast<char16_t>(byte(!is_big_endian) * 256 + byte(is_big_endian));
  }
  const std::optional<std::string> text = to_utf8(units);
  if (!text || file.size() % 2 != 0) invalid("the text is broken UTF-16: save it as UTF-8");
  return *text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr auto kUnseen = std::to_array<std::string_view>(
      {" ", "\t", "\r", "\n", "\x1A", "\xC2\xA0", "\xE2\x80\x8B", kByteOrderMark});
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view unseen : kUnseen) {
      if (text.starts_with(unseen)) text.remove_prefix(unseen.size());
      if (text.ends_with(unseen)) text.remove_suffix(unseen.size());
    }
  }
  return text;
}

}  // namespace ferrule::vision
