#include <algorithm>
#include <array>
#include <system_error>

#include "base/errors.h"
#include "ferrule/detector.h"
#include "vision/metadata.h"
#include "vision/whole_file.h"

namespace ferrule {
namespace vision {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// UTF-16 is known by its byte order mark. All else is taken for UTF-8.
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

bool is_utf8_text(std::string_view line) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t'; };
  try {
    static_cast<void>(std::filesystem::path(std::u8string(line.begin(), line.end())).u16string());
  } catch (const std::system_error&) {
    return false;
  }
  return std::ranges::none_of(line, is_control);
}

/// Without what does not show at its ends: spaces, byte order marks, and DOS's end of file.
std::string_view trimmed(std::string_view text) {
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

ClassNames names_in_literal(std::string_view text) {
  constexpr std::string_view kHuggingFaceKey = "\"id2label\"";
  if (const std::size_t key = text.find(kHuggingFaceKey); key != std::string_view::npos) {
    text = text.substr(std::min(text.size() - 1, text.find(':', key)) + 1);
  }
  ClassNames names = parse_class_names(text);
  if (names.empty()) invalid("expected a list or a dictionary of names, or JSON with an id2label");
  return names;
}

ClassNames names_in_lines(std::string_view text) {
  ClassNames names;
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.size(), text.find_first_of("\r\n"));
    const std::string_view line = trimmed(text.substr(0, end));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end, 2) == "\r\n" ? 2 : 1)));
    if (!is_utf8_text(line)) invalid("line {} is not UTF-8 text: save the file as UTF-8", number);
    if (line.starts_with("names:")) {
      invalid("expected a name on each line, got YAML: line {} starts with \"names:\"", number);
    }
    if (!line.empty()) names.emplace(static_cast<int>(names.size()), line);
  }
  if (names.empty()) invalid("expected a name on each line, got no text");
  return names;
}

}  // namespace
}  // namespace vision

ClassNames read_class_names(const std::filesystem::path& path) {
  constexpr std::uint64_t kMostBytes = 1 << 24;
  return vision::parse_file(path, kMostBytes, [](std::span<const std::byte> file) {
    const std::string text = vision::text_of(file);
    const std::string_view shown = vision::trimmed(text);
    const bool is_literal =
        shown.starts_with('{') || (shown.starts_with('[') && shown.ends_with(']'));
    return is_literal ? vision::names_in_literal(shown) : vision::names_in_lines(text);
  });
}

}  // namespace ferrule
