#include "vision/text_file.h"

#include <utf8.h>

#include <array>
#include <bit>
#include <cstring>

#include "base/errors.h"

namespace ferrule::vision {

std::string text_of(std::span<const std::byte> file) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  if (!bytes.starts_with("\xFE\xFF") && !bytes.starts_with("\xFF\xFE")) return std::string(bytes);
  std::u16string units(file.size() / 2, 0);
  std::memcpy(units.data(), file.data(), units.size() * 2);
  if (units[0] != u'\uFEFF') {
    for (char16_t& unit : units) unit = std::rotl<std::uint16_t>(unit, 8);
  }
  try {
    if (file.size() % 2 == 0) return utf8::utf16to8(units);
  } catch (const utf8::exception&) {
  }
  invalid("the text is broken UTF-16: save it as UTF-8");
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
