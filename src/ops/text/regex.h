#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ferrule::ops {

/// A regular expression in RE2's syntax, as a Thompson automaton. A match follows all of its paths
/// at once, so it takes at most the text's length times the program's, and nothing recurses.
class Regex {
 public:
  /// Throws InvalidArgument for bad syntax, and Unsupported for \p, \P and \C, and past the limits.
  explicit Regex(std::string_view pattern);

  class Matcher;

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

  /// Stands for what lies before and after the text.
  static constexpr char32_t kNoCharacter = 0x110000;

  static bool holds(Code assertion, char32_t before, char32_t after);

  std::vector<Instruction> program_;  // A path that reaches its end has matched.
  std::vector<CharacterSet> sets_;
};

/// Matches texts, on one thread. It remembers each set of paths that it has followed, and where an
/// ASCII character led from there: a deterministic automaton, built as it is needed.
class Regex::Matcher {
 public:
  explicit Matcher(const Regex& regex);

  /// Whether the whole text matches. Throws unless it is valid UTF-8.
  bool matches(std::string_view text);

  /// Takes a match, and returns where the search goes on, which is after the match's beginning.
  using Visit = std::function<std::size_t(std::size_t begin, std::size_t end)>;

  /// Visits the leftmost match, at its longest, and so on through the text.
  void search(std::u32string_view text, const Visit& visit);

 private:
  /// Where the paths are, and a character that assertions cannot tell from the last one read.
  using Paths = std::pair<std::vector<std::int32_t>, char32_t>;

  struct State {
    const Paths* paths = nullptr;
    std::array<State*, 128> next{};
    std::optional<bool> accepts;
    std::size_t number = 0;    ///< No other state has had it, and it is not 0.
    bool has_matched = false;  ///< Just before the last character.
    bool has_ended = false;    ///< Whether no path goes on.
  };

  void forget();
  State* state_of(Paths paths);
  State* start_after(char32_t character);
  State* new_step(State* from, char32_t character);

  State* step(State* from, char32_t character) {
    State* const known = character < from->next.size() ? from->next[character] : nullptr;
    return known != nullptr ? known : new_step(from, character);
  }

  /// Gives the paths that get past `character`. One that has matched before it goes past the end
  /// of the program, and no other gets past kNoCharacter.
  std::vector<std::int32_t> follow(const Paths& paths, char32_t character);

  const Regex& regex_;
  std::map<Paths, State> states_;
  std::size_t bytes_ = 0;                // Of the states, roughly.
  std::size_t made_ = 0;                 // States, the forgotten ones too.
  std::array<State*, 4> starts_{};       // After each kind of character.
  std::vector<std::size_t> last_visit_;  // For each instruction, a number of `visits_`.
  std::size_t visits_ = 0;
};

}  // namespace ferrule::ops
