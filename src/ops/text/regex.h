#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::ops {

/// A regular expression in RE2's syntax, as a Thompson automaton. A match follows all of its paths
/// at once, so it takes at most the text's length times the program's, and nothing recurses.
class Regex {
 public:
  /// Throws InvalidArgument for bad syntax, and Unsupported for \p, \P and \C, and past the limits.
  explicit Regex(std::string_view pattern);

  /// Whether the whole text matches. Throws unless it is valid UTF-8.
  bool matches(std::string_view text) const;

 private:
  class Compiler;

  enum class Code : std::uint8_t {
    Read,  ///< Takes one character of the set `argument`.
    Fork,  ///< Goes on, and also jumps.
    Jump,  ///< By `argument` instructions, so that code can be moved and copied.
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
  };

  struct Instruction {
    Code code;
    std::int32_t argument = 0;
  };

  struct CharacterSet {
    std::u32string ranges;  ///< The first and the last of each.
    bool ignores_case = false;
    bool is_negated = false;

    bool contains(char32_t character) const;
  };

  static bool holds(Code assertion, std::u32string_view text, std::size_t at);

  std::vector<Instruction> program_;  // A path that reaches its end has matched.
  std::vector<CharacterSet> sets_;
};

}  // namespace ferrule::ops
