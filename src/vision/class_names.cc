#include <algorithm>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "ferrule/detector.h"
#include "vision/hugging_face.h"
#include "vision/metadata.h"
#include "vision/text_file.h"

namespace ferrule {
namespace vision {
namespace {

bool is_utf8_text(std::string_view line) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t'; };
  try {
    static_cast<void>(std::filesystem::path(std::u8string(line.begin(), line.end())).u16string());
  } catch (const std::system_error&) {
    return false;
  }
  return std::ranges::none_of(line, is_control);
}

ClassNames names_in_literal(std::string_view text) {
  // Only the model's own counts: its backbone's description has one too.
  if (const std::string_view labels = json_member(text, "id2label"); !labels.empty()) {
    layout_in_config(text);
    text = labels;
  }
  const NumberedNames names = parse_class_names(text);
  if (names.empty()) invalid("expected a list or a dictionary of names, or JSON with an id2label");
  return checked_names(names);
}

/// The number and the name in "0: person" or "0,person", but not in "1,000 yen" or "4:3".
std::optional<std::pair<int, std::string_view>> numbered_name(std::string_view line) {
  constexpr std::string_view kDigits = "0123456789";
  const std::size_t end = std::min(line.size(), line.find_first_not_of(kDigits));
  const std::optional<int> label = parse_integer(line.substr(0, end));
  const std::string_view rest = line.substr(end);
  if (!label || rest.find_first_of(":,;\t") != 0 || rest.find_first_of(kDigits) == 1) return {};
  return std::pair(*label, trimmed(rest.substr(1)));
}

/// The names in "0 person", "1 car" and so on, or from 1, but not in "1 euro", "2 euro".
NumberedNames counted_names(const ClassNames& lines) {
  const int first = lines.begin()->second.starts_with("1 ") ? 1 : 0;
  NumberedNames names;
  std::set<std::string_view> seen;
  for (const auto& [place, line] : lines) {
    const std::string number = std::to_string(first + place) + " ";
    if (!line.starts_with(number)) return {};
    const std::string_view name = trimmed(std::string_view(line).substr(number.size()));
    if (!seen.insert(name).second) return {};
    names.emplace(first + place, name);
  }
  return names;
}

/// Where the lines have numbers, those count and not the order.
ClassNames by_their_numbers(const ClassNames& lines) {
  if (const NumberedNames names = counted_names(lines); names.size() > 1) {
    return checked_names(names);
  }
  const auto has_number = [](const auto& line) { return numbered_name(line.second).has_value(); };
  if (std::ranges::none_of(lines, has_number)) return lines;
  NumberedNames names;
  for (const auto& [place, line] : lines) {
    const auto name = numbered_name(line);
    if (!name) invalid("expected a number and a name, as on other lines, got \"{}\"", line);
    names.emplace(name->first, name->second);
  }
  return checked_names(names);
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
    for (const std::string_view mark : {"# ", "// ", "```", "{\""}) {
      if (!line.starts_with(mark)) continue;
      invalid("expected a name on each line, got a comment or code: line {} is \"{}\"", number,
              line);
    }
    if (!line.empty()) names.emplace(static_cast<int>(names.size()), line);
  }
  if (names.empty()) invalid("expected a name on each line, got no text");
  return by_their_numbers(names);
}

}  // namespace
}  // namespace vision

ClassNames read_class_names(const std::filesystem::path& path) {
  return vision::parse_text_file(path, [](std::string_view text) {
    const std::string_view shown = vision::trimmed(text);
    const bool is_literal =
        shown.starts_with('{') || (shown.starts_with('[') && shown.ends_with(']'));
    return is_literal ? vision::names_in_literal(shown) : vision::names_in_lines(text);
  });
}

}  // namespace ferrule
