#include <utf8.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "base/errors.h"
#include "ferrule/detector.h"
#include "vision/document.h"
#include "vision/hugging_face.h"
#include "vision/metadata.h"
#include "vision/text_file.h"

namespace ferrule {
namespace vision {
namespace {

/// A document is the names, or holds them as a data.yaml or a config.json does.
ClassNames names_in_document(const Document& document) {
  const Document* names = document.find("id2label");
  if (names == nullptr) names = document.find("names");
  if (names == nullptr) {
    if (document.kind == Document::Kind::Map && !document.items.empty() &&
        !parse_integer(document.items[0].text)) {
      invalid("expected names by number, YAML with \"names\", or JSON with an id2label");
    }
    names = &document;
  }
  ClassNames checked = checked_names(numbered_names(*names));
  const Document* count = document.find("nc");
  if (count != nullptr && parse_integer(count->text) != std::ssize(checked)) {
    invalid("expected nc to be {}, the number of names, got \"{:.80}\"", checked.size(),
            count->text);
  }
  return checked;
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

/// Gives `take` each line that shows something, with its number.
template <class Take>
void for_each_line(std::string_view text, const Take& take) {
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.size(), text.find_first_of("\r\n"));
    const std::string_view line = trimmed(text.substr(0, end));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end, 2) == "\r\n" ? 2 : 1)));
    if (!line.empty()) take(number, line);
  }
}

ClassNames names_in_lines(std::string_view text) {
  ClassNames names;
  for_each_line(text, [&](int number, std::string_view line) {
    for (const std::string_view mark : {"# ", "// ", "```", "{\""}) {
      if (!line.starts_with(mark)) continue;
      invalid("expected a name on each line, got a comment or code: line {} is \"{}\"", number,
              line);
    }
    names.emplace(static_cast<int>(names.size()), line);
  });
  if (names.empty()) invalid("expected a name on each line, got no text");
  return by_their_numbers(names);
}

ClassNames names_in_text(std::string_view text, bool is_called_yaml) {
  bool has_names_key = false;
  bool is_yaml_list = true;
  for_each_line(text, [&](int number, std::string_view line) {
    const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t'; };
    if (!utf8::is_valid(line) || std::ranges::any_of(line, is_control)) {
      invalid("line {} is not UTF-8 text: save the file as UTF-8", number);
    }
    const std::size_t colon = line.find(':');
    has_names_key |= colon != line.npos && trimmed(line.substr(0, colon)) == "names";
    is_yaml_list &= line.empty() || line.starts_with("- ");
  });

  const std::string_view shown = trimmed(text);
  // A name may start with a bracket, as "[unknown] thing" does. A list that is cut never closes it.
  const bool is_list =
      shown.starts_with('[') && (shown.ends_with(']') || shown.find(']') == shown.npos);
  if (shown.starts_with('{') || is_list) {
    const Document document = parse_literal(shown);
    if (document.find("id2label") != nullptr) layout_in_config(shown);
    return names_in_document(document);
  }
  if (!shown.empty() && (has_names_key || is_called_yaml || is_yaml_list)) {
    // The first line keeps its indentation.
    const Document document = parse_yaml({text.data(), shown.data() + shown.size()});
    if (has_names_key || document.kind != Document::Kind::Scalar)
      return names_in_document(document);
  }
  return names_in_lines(text);
}

}  // namespace
}  // namespace vision

ClassNames read_class_names(const std::filesystem::path& path) {
  return vision::parse_text_file(path, [&](std::string_view text) {
    return vision::names_in_text(text, path.extension() == ".yaml" || path.extension() == ".yml");
  });
}

}  // namespace ferrule
