#include "vision/metadata.h"

#include <algorithm>
#include <charconv>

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
    for (std::size_t i = 0; i < rest_.size(); ++i) {
      if (rest_[i] == quote) {
        rest_.remove_prefix(i + 1);
        return text;
      }
      // Escapes other than of a quote or a backslash stay as they are written.
      const std::string_view pair = rest_.substr(i, 2);
      if (pair == "\\\\" || pair == "\\'" || pair == "\\\"") ++i;
      text += rest_[i];
    }
    return std::nullopt;
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  }

  std::string_view rest_;
};

}  // namespace

std::map<int, std::string> parse_class_names(std::string_view literal) {
  Tokens tokens(literal);
  const bool keyed = tokens.take('{');
  if (!keyed && !tokens.take('[')) return {};
  std::map<int, std::string> names;
  while (!tokens.take(keyed ? '}' : ']')) {
    const std::optional<int> label = keyed ? tokens.integer() : static_cast<int>(names.size());
    if (!label || (keyed && !tokens.take(':'))) return {};
    const std::optional<std::string> name = tokens.quoted();
    if (!name) return {};
    names[*label] = *name;
    tokens.take(',');
  }
  return names;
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

}  // namespace ferrule::vision
