#include "vision/metadata.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <system_error>

#include "base/errors.h"
#include "base/files.h"

namespace ferrule::vision {
namespace {

/// Each method skips spaces, then consumes one token if it is of the kind asked for.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  bool take(char symbol) {
    skip_spaces();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::optional<int> integer() {
    skip_spaces();
    int value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  std::optional<std::string> quoted() {
    const char quote = take('\'') ? '\'' : '"';
    if (quote == '"' && !take('"')) return std::nullopt;
    std::string text;
    while (!rest_.empty() && rest_[0] != quote) {
      if (const std::u16string units = numeric_escapes(); !units.empty()) {
        text += to_utf8(units).value_or("?");
        continue;
      }
      // Other escapes than these stay as they are written.
      const std::string_view pair = rest_.substr(0, 2);
      if (pair == "\\\\" || pair == "\\'" || pair == "\\\"" || pair == "\\/")
        rest_.remove_prefix(1);
      text += rest_[0];
      rest_.remove_prefix(1);
    }
    if (!take(quote)) return std::nullopt;
    return text;
  }

  /// An integer, which JSON puts in quotes.
  std::optional<int> key() {
    if (const std::optional<int> bare = integer()) return bare;
    const std::string text = quoted().value_or("");
    Tokens inside(text);
    const std::optional<int> number = inside.integer();
    return inside.rest().empty() ? number : std::nullopt;
  }

  /// Consumes a value with all that it holds, up to the comma or bracket after it.
  void skip_value() {
    for (int depth = 0; !rest().empty();) {
      const char next = rest_[0];
      const bool closes = next == '}' || next == ']';
      if (depth == 0 && (closes || next == ',')) return;
      if (next == '"') {
        quoted();
        continue;
      }
      depth += next == '{' || next == '[' ? 1 : closes ? -1 : 0;
      rest_.remove_prefix(1);
    }
  }

  std::string_view rest() {
    skip_spaces();
    return rest_;
  }

 private:
  /// Consumes a run of escapes such as \xe9 and \u00e9.
  std::u16string numeric_escapes() {
    std::u16string units;
    while (rest_.starts_with("\\x") || rest_.starts_with("\\u")) {
      const std::string_view digits = rest_.substr(2, rest_[1] == 'x' ? 2 : 4);
      std::uint16_t unit = 0;
      const auto [end, error] =
          std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16);
      if (error != std::errc()) break;
      units += static_cast<char16_t>(unit);
      rest_.remove_prefix(end - rest_.data());
    }
    return units;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  }

  std::string_view rest_;
};

}  // namespace

std::string_view metadata_entry(const ModelInfo& info, const std::string& key) {
  const auto found = info.metadata.find(key);
  return found == info.metadata.end() ? std::string_view() : found->second;
}

NumberedNames parse_class_names(std::string_view literal) {
  Tokens tokens(literal);
  const bool keyed = tokens.take('{');
  if (!keyed && !tokens.take('[')) return {};
  NumberedNames names;
  while (!tokens.take(keyed ? '}' : ']')) {
    const std::optional<int> label = keyed ? tokens.key() : static_cast<int>(names.size());
    if (!label || (keyed && !tokens.take(':'))) return {};
    const std::optional<std::string> name = tokens.quoted();
    if (!name) return {};
    names.emplace(*label, *name);
    tokens.take(',');
  }
  return names;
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

std::string_view json_member(std::string_view object, std::string_view key) {
  Tokens tokens(object);
  for (char before = '{'; tokens.take(before); before = ',') {
    const std::optional<std::string> name = tokens.quoted();
    if (!name || !tokens.take(':')) break;
    if (*name == key) return tokens.rest();
    tokens.skip_value();
  }
  return {};
}

std::optional<std::string> parse_string(std::string_view literal) {
  return Tokens(literal).quoted();
}

std::vector<int> parse_integers(std::string_view literal) {
  Tokens tokens(literal);
  if (!tokens.take('[')) return {};
  std::vector<int> numbers;
  while (!tokens.take(']')) {
    const std::optional<int> number = tokens.integer();
    if (!number) return {};
    numbers.push_back(*number);
    tokens.take(',');
  }
  return numbers;
}

std::optional<Size> parse_size(std::string_view literal) {
  Tokens tokens(literal);
  if (!tokens.take('[')) return std::nullopt;
  const std::optional<int> height = tokens.integer();
  tokens.take(',');
  const std::optional<int> width = tokens.integer();
  if (!height || !width || !tokens.take(']')) return std::nullopt;
  return Size{*width, *height};
}

std::optional<int> parse_integer(std::string_view literal) { return Tokens(literal).integer(); }

std::optional<std::string> to_utf8(std::u16string_view text) {
  try {
    return display(std::filesystem::path(text));  // The standard library's one converter.
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

}  // namespace ferrule::vision
