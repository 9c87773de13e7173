#include "ops/text/regex.h"

#include "ops/text/unicode.h"

namespace ferrule::ops {

bool Regex::CharacterSet::contains(char32_t character) const {
  const auto lists = [&](char32_t c) {
    for (std::size_t i = 0; i < ranges.size(); i += 2) {
      if (c >= ranges[i] && c <= ranges[i + 1]) return true;
    }
    return false;
  };
  const auto lists_other_case = [&] {
    const char32_t capital = to_upper(character);
    return lists(capital) || lists(to_lower(capital));
  };
  return is_negated != (lists(character) || (ignores_case && lists_other_case()));
}

bool Regex::holds(Code assertion, std::u32string_view text, std::size_t at) {
  const auto in_word = [&](std::size_t i) {
    const char32_t c = i < text.size() ? text[i] : U' ';
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  switch (assertion) {
    case Code::TextStart:
      return at == 0;
    case Code::TextEnd:
      return at == text.size();
    case Code::LineStart:
      return at == 0 || text[at - 1] == '\n';
    case Code::LineEnd:
      return at == text.size() || text[at] == '\n';
    default:
      return ((at > 0 && in_word(at - 1)) != in_word(at)) == (assertion == Code::WordEdge);
  }
}

bool Regex::matches(std::string_view text) const {
  const std::u32string characters = decode_utf8(text);
  const auto end = static_cast<std::int32_t>(program_.size());
  std::vector<std::size_t> last_visit(end + 1, SIZE_MAX);
  std::vector<std::int32_t> here{0};
  std::vector<std::int32_t> next;
  for (std::size_t at = 0; !here.empty(); ++at, here.swap(next)) {
    while (!here.empty()) {
      const std::int32_t state = here.back();
      here.pop_back();
      if (last_visit[state] == at) continue;
      last_visit[state] = at;
      if (state == end) continue;
      const auto [code, argument] = program_[state];
      if (code == Code::Read) {
        if (at < characters.size() && sets_[argument].contains(characters[at]))
          next.push_back(state + 1);
      } else if (code == Code::Fork || code == Code::Jump) {
        here.push_back(state + argument);
        if (code == Code::Fork) here.push_back(state + 1);
      } else if (holds(code, characters, at)) {
        here.push_back(state + 1);
      }
    }
  }
  return last_visit[end] == characters.size();
}

}  // namespace ferrule::ops
