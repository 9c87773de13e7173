#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "ops/text/regex.h"
#include "ops/text/unicode.h"

namespace ferrule::ops {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMaxPatternLength = 100'000;
constexpr std::size_t kMaxInstructions = 100'000;
constexpr std::size_t kMaxOpenGroups = 1000;
constexpr std::uint32_t kMaxRepeats = 1000;
constexpr char32_t kLastCodePoint = 0x10FFFF;

/// What a class has: the first and the last of each range, in order.
constexpr auto kNamedClasses = std::to_array<std::pair<std::u32string_view, std::u32string_view>>({
    {U"alnum", U"09AZaz"},
    {U"alpha", U"AZaz"},
    {U"ascii", U"\0\x7F"sv},
    {U"blank", U"\t\t  "},
    {U"cntrl", U"\0\x1F\x7F\x7F"sv},
    {U"digit", U"09"},
    {U"graph", U"!~"},
    {U"lower", U"az"},
    {U"print", U" ~"},
    {U"punct", U"!/:@[`{~"},
    {U"space", U"\t\r  "},
    {U"upper", U"AZ"},
    {U"word", U"09AZ__az"},
    {U"xdigit", U"09AFaf"},
});

std::u32string complement_of(std::u32string_view ranges) {
  std::u32string gaps;
  char32_t start = 0;
  for (std::size_t i = 0; i < ranges.size(); i += 2) {
    if (ranges[i] > start) gaps += {start, static_cast<char32_t>(ranges[i] - 1)};
    start = ranges[i + 1] + 1;
  }
  return gaps += {start, kLastCodePoint};
}

}  // namespace

/// Reads a pattern's characters, escapes and numbers.
class PatternReader {
 public:
  explicit PatternReader(std::u32string_view pattern) : rest_(pattern), length_(pattern.size()) {}

  [[noreturn]] void refuse(std::string_view problem) const {
    invalid("{} at character {}", problem, length_ - rest_.size());
  }

  std::u32string_view rest() const { return rest_; }

  bool skip(std::u32string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) refuse("it ends too soon");
    const char32_t first = rest_[0];
    rest_.remove_prefix(1);
    return first;
  }

  /// None unless there are at least `fewest` digits.
  std::optional<std::uint32_t> number(std::uint32_t base, std::size_t fewest, std::size_t most) {
    std::uint32_t value = 0;
    std::size_t count = 0;
    for (; count < std::min(most, rest_.size()); ++count) {
      const std::size_t digit = U"0123456789abcdef"sv.find(to_lower(rest_[count]));
      if (digit >= base) break;
      value = (value * base) + static_cast<std::uint32_t>(digit);
    }
    if (count < fewest) return std::nullopt;
    rest_.remove_prefix(count);
    return value;
  }

  /// A character that stands for itself, or an escape that stands for one.
  char32_t character() {
    if (!skip(U"\\")) return take();
    if (const auto octal = number(8, rest_.starts_with('0') ? 1 : 2, 3)) return *octal;
    const char32_t c = take();
    if (c == 'x') {
      const bool has_braces = skip(U"{");
      const auto value = has_braces ? number(16, 1, 8) : number(16, 2, 2);
      if (!value || *value > kLastCodePoint || (has_braces && !skip(U"}")))
        refuse("bad \\x escape");
      return *value;
    }
    if (const std::size_t i = U"afnrtv"sv.find(c); i != std::u32string_view::npos)
      return U"\a\f\n\r\t\v"[i];
    if (c == 'p' || c == 'P' || c == 'C')
      unsupported("\\{} is not supported", static_cast<char>(c));
    if (c >= 0x80 || to_lower(c) != to_upper(c) || (c >= '0' && c <= '9')) refuse("unknown escape");
    return c;
  }

  /// The ranges of \d, \s, \w or their opposites, if one is next.
  std::optional<std::u32string> perl_class() {
    if (rest_.size() < 2 || rest_[0] != '\\') return std::nullopt;
    const std::size_t kind = U"dswDSW"sv.find(rest_[1]);
    if (kind == std::u32string_view::npos) return std::nullopt;
    rest_.remove_prefix(2);
    const std::u32string_view ranges = std::array{U"09", U"\t\n\f\r  ", U"09AZ__az"}[kind % 3];
    return kind < 3 ? std::u32string(ranges) : complement_of(ranges);
  }

  /// The same for a class such as [:alpha:].
  std::optional<std::u32string> named_class() {
    PatternReader ahead = *this;
    if (!ahead.skip(U"[:")) return std::nullopt;
    const bool is_negated = ahead.skip(U"^");
    std::u32string name;
    while (!ahead.rest_.empty() && ahead.rest_[0] >= 'a' && ahead.rest_[0] <= 'z')
      name += ahead.take();
    if (!ahead.skip(U":]")) return std::nullopt;
    *this = ahead;
    for (const auto& [known, ranges] : kNamedClasses) {
      if (known == name) return is_negated ? complement_of(ranges) : std::u32string(ranges);
    }
    refuse("unknown class");
  }

  /// The ranges up to the bracket that closes a class.
  std::u32string bracketed_ranges() {
    std::u32string ranges;
    do {
      std::optional<std::u32string> known = perl_class();
      if (!known) known = named_class();
      if (known) {
        ranges += *known;
        continue;
      }
      const char32_t first = character();
      const char32_t last = !rest_.starts_with(U"-]") && skip(U"-") ? character() : first;
      if (last < first) refuse("a range runs backwards");
      ranges += {first, last};
    } while (!skip(U"]"));
    return ranges;
  }

  struct Repeats {
    std::uint32_t fewest;
    std::optional<std::uint32_t> most;
  };

  /// A brace that starts no count is an ordinary character.
  std::optional<Repeats> repeats() {
    if (skip(U"*")) return Repeats{0, std::nullopt};
    if (skip(U"+")) return Repeats{1, std::nullopt};
    if (skip(U"?")) return Repeats{0, 1};
    PatternReader ahead = *this;
    const auto fewest = ahead.skip(U"{") ? ahead.number(10, 1, 9) : std::nullopt;
    if (!fewest) return std::nullopt;
    const auto most = ahead.skip(U",") ? ahead.number(10, 1, 9) : fewest;
    if (!ahead.skip(U"}")) return std::nullopt;
    *this = ahead;
    const std::uint32_t largest = most.value_or(*fewest);
    if (largest < *fewest || largest > kMaxRepeats)
      refuse(format("expected rising counts up to {}", kMaxRepeats));
    return Repeats{*fewest, most};
  }

 private:
  std::u32string_view rest_;
  std::size_t length_;
};

/// Writes the program in one pass. An operator rewrites the code of its operand, which is the last.
class Regex::Compiler {
 public:
  Compiler(std::u32string_view pattern, Regex& regex)
      : reader_(pattern), program_(regex.program_), sets_(regex.sets_) {}

  void compile() {
    while (!reader_.rest().empty()) add_next();
    if (groups_.size() > 1) reader_.refuse("a group is not closed");
    close_group();
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool is_multiline = false;
    bool dot_takes_newline = false;
  };

  struct Group {
    Flags flags = {};
    std::size_t start = 0;
    std::size_t alternative = start;      ///< Where the last one starts.
    std::vector<std::size_t> exits = {};  ///< The jumps that end the others.
  };

  Flags& flags() { return groups_.back().flags; }

  void add_next() {
    if (const auto repeats = reader_.repeats()) {
      reader_.skip(U"?");  // Whether it is lazy changes no full match.
      repeat(*repeats);
    } else if (reader_.skip(U"|")) {
      start_alternative();
    } else if (reader_.skip(U"(")) {
      open_group();
    } else if (reader_.skip(U")")) {
      if (groups_.size() == 1) reader_.refuse("no group is open");
      close_group();
    } else if (reader_.skip(U"\\Q")) {
      while (!reader_.rest().empty() && !reader_.skip(U"\\E"))
        add_set(std::u32string(2, reader_.take()));
    } else if (const std::optional<Code> code = assertion()) {
      operand_ = program_.size();
      add({*code});
    } else if (reader_.skip(U".")) {
      add_set(flags().dot_takes_newline ? U"" : U"\n\n", true);
    } else if (reader_.skip(U"[")) {
      const bool is_negated = reader_.skip(U"^");
      add_set(reader_.bracketed_ranges(), is_negated);
    } else if (std::optional<std::u32string> ranges = reader_.perl_class()) {
      add_set(*std::move(ranges));
    } else {
      add_set(std::u32string(2, reader_.character()));
    }
  }

  std::optional<Code> assertion() {
    if (reader_.skip(U"^")) return flags().is_multiline ? Code::LineStart : Code::TextStart;
    if (reader_.skip(U"$")) return flags().is_multiline ? Code::LineEnd : Code::TextEnd;
    if (reader_.skip(U"\\A")) return Code::TextStart;
    if (reader_.skip(U"\\z")) return Code::TextEnd;
    if (reader_.skip(U"\\b")) return Code::WordEdge;
    if (reader_.skip(U"\\B")) return Code::NoWordEdge;
    return std::nullopt;
  }

  void add(Instruction instruction) {
    if (++written_ > kMaxInstructions)
      unsupported("it needs more than {} instructions", kMaxInstructions);
    program_.push_back(instruction);
  }

  void add_set(std::u32string ranges, bool is_negated = false) {
    // One character stands for all that have its capital, such as both small sigmas.
    if (flags().ignores_case && ranges.size() == 2 && ranges[0] == ranges[1])
      ranges.append(2, to_upper(ranges[0]));
    operand_ = program_.size();
    add({Code::Read, static_cast<std::int32_t>(sets_.size())});
    sets_.push_back({std::move(ranges), flags().ignores_case, is_negated});
  }

  std::int32_t distance_to_end(std::size_t from) const {
    return static_cast<std::int32_t>(program_.size() - from);
  }

  void repeat(const PatternReader::Repeats& repeats) {
    if (!operand_) reader_.refuse("there is nothing to repeat");
    const std::vector<Instruction> body(program_.end() - distance_to_end(*operand_),
                                        program_.end());
    program_.resize(*operand_);
    operand_.reset();
    const auto length = static_cast<std::int32_t>(body.size());
    const std::uint32_t copies = repeats.most.value_or(std::max(repeats.fewest, 1U));
    for (std::uint32_t copy = 0; copy < copies; ++copy) {
      if (copy >= repeats.fewest) {
        const auto left = static_cast<std::int32_t>(copies - copy);
        add({Code::Fork, (left * (length + 1)) + (repeats.most ? 0 : 1)});
      }
      for (const Instruction& instruction : body) add(instruction);
    }
    if (!repeats.most) add({Code::Fork, -length});
  }

  void start_alternative() {
    Group& group = groups_.back();
    add({Code::Fork, distance_to_end(group.alternative) + 2});
    std::rotate(program_.end() - distance_to_end(group.alternative), program_.end() - 1,
                program_.end());
    group.exits.push_back(program_.size());
    add({Code::Jump});
    group.alternative = program_.size();
    operand_.reset();
  }

  void open_group() {
    operand_.reset();
    Flags inner = flags();
    if (reader_.skip(U"?P<") || reader_.skip(U"?<")) {
      do {
        const char32_t c = reader_.take();
        if (c < 0x80 && !CharacterSet{U"09AZ__az"}.contains(c))
          reader_.refuse("bad name of a group");
      } while (!reader_.skip(U">"));
    } else if (reader_.skip(U"?")) {
      read_flags(inner);
      if (reader_.take() == ')') {
        flags() = inner;
        return;
      }
    }
    if (groups_.size() > kMaxOpenGroups)
      unsupported("groups are nested more than {} deep", kMaxOpenGroups);
    groups_.push_back({inner, program_.size()});
  }

  void read_flags(Flags& changed) {
    for (bool on = true; !reader_.rest().starts_with(':') && !reader_.rest().starts_with(')');) {
      const char32_t c = reader_.take();
      if (c == 'i') {
        changed.ignores_case = on;
      } else if (c == 'm') {
        changed.is_multiline = on;
      } else if (c == 's') {
        changed.dot_takes_newline = on;
      } else if (c == '-' && on) {
        on = false;
      } else if (c != 'U') {
        reader_.refuse("RE2 has no such flag or kind of group");
      }
    }
  }

  void close_group() {
    for (const std::size_t exit : groups_.back().exits)
      program_[exit].argument = distance_to_end(exit);
    operand_ = groups_.back().start;
    groups_.pop_back();
  }

  PatternReader reader_;
  std::vector<Instruction>& program_;
  std::vector<CharacterSet>& sets_;
  std::vector<Group> groups_{Group{}};
  std::optional<std::size_t> operand_;  // Where the code starts that a repetition would repeat.
  std::size_t written_ = 0;  // Code that was rewritten counts too, which bounds the time.
};

Regex::Regex(std::string_view pattern) {
  if (pattern.size() > kMaxPatternLength)
    unsupported("it is longer than {} bytes", kMaxPatternLength);
  Compiler(decode_utf8(pattern), *this).compile();
}

}  // namespace ferrule::ops
