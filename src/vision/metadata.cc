#include "vision/metadata.h"

#include <charconv>
#include <system_error>

#include "base/errors.h"
#include "vision/text_file.h"

namespace ferrule::vision {

std::string_view metadata_entry(const ModelInfo& info, const std::string& key) {
  const auto found = info.metadata.find(key);
  return found == info.metadata.end() ? std::string_view() : found->second;
}

NumberedNames numbered_names(const Document& names) {
  const std::vector<Document>& items = names.items;
  if (items.empty()) invalid("expected a list or a dictionary of names");
  const bool is_map = names.kind == Document::Kind::Map;
  NumberedNames numbered;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::optional<int> label = is_map ? parse_integer(items[i++].text) : static_cast<int>(i);
    if (!label) invalid("expected a class's number, got \"{:.80}\"", items[i - 1].text);
    if (items[i].kind != Document::Kind::Scalar) {
      invalid("expected a name for class {}, got a list or a dictionary: put it in quotes", *label);
    }
    numbered.emplace(*label, items[i].text);
  }
  return numbered;
}

NumberedNames parse_class_names(std::string_view literal) {
  try {
    return numbered_names(parse_literal(literal));
  } catch (const Error&) {
    return {};  // Other programs may mean anything by an entry.
  }
}

ClassNames checked_names(const NumberedNames& names, ErrorCode code) {
  ClassNames checked;
  for (const auto& [label, name] : names) {
    if (label != std::ssize(checked)) {
      fail(code, "expected names numbered from 0 to {}, as a model's classes are, but {}",
           names.size() - 1,
           checked.empty()           ? format("the first is {}", label)
           : checked.contains(label) ? format("{} comes twice", label)
                                     : format("{} is missing", checked.size()));
    }
    checked.emplace(label, name);
  }
  return checked;
}

std::vector<int> parse_integers(std::string_view literal) {
  if (!trimmed(literal).starts_with('[')) return {};
  std::vector<int> numbers;
  for (const auto& [place, text] : parse_class_names(literal)) {
    const std::optional<int> number = parse_integer(text);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

std::optional<Size> parse_size(std::string_view literal) {
  const std::vector<int> sides = parse_integers(literal);
  if (sides.size() != 2) return std::nullopt;
  return Size{.width = sides[1], .height = sides[0]};
}

std::optional<int> parse_integer(std::string_view literal) {
  literal = trimmed(literal);
  const char* const end = literal.data() + literal.size();
  int value = 0;
  const auto [stop, error] = std::from_chars(literal.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace ferrule::vision
