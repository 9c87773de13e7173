#include "ops/text/regex.h"

#include <algorithm>

#include "ops/text/unicode.h"

namespace ferrule::ops {
namespace {

bool is_in_word(char32_t c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

}  // namespace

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

bool Regex::holds(Code assertion, char32_t before, char32_t after) {
  switch (assertion) {
    case Code::TextStart:
      return before == kNoCharacter;
    case Code::TextEnd:
      return after == kNoCharacter;
    case Code::LineStart:
      return before == kNoCharacter || before == '\n';
    case Code::LineEnd:
      return after == kNoCharacter || after == '\n';
    default:
      return (is_in_word(before) != is_in_word(after)) == (assertion == Code::WordEdge);
  }
}

Regex::Matcher::Matcher(const Regex& regex)
    : regex_(regex), last_visit_(regex.program_.size() + 1) {
  forget();
}

bool Regex::Matcher::matches(std::string_view text) {
  State* state = start_;
  const auto read = [&](const auto& characters) {
    for (const auto each : characters) {
      const auto character = static_cast<char32_t>(each);
      State* const known = character < state->next.size() ? state->next[character] : nullptr;
      state = known != nullptr ? known : step(state, character);
    }
  };
  is_ascii(text) ? read(text) : read(decode_utf8(text));
  if (!state->accepts) state->accepts = !follow(*state->paths, kNoCharacter).empty();
  return *state->accepts;
}

void Regex::Matcher::forget() {
  states_.clear();
  bytes_ = 0;
  start_ = state_of({{0}, kNoCharacter});
}

Regex::Matcher::State* Regex::Matcher::state_of(Paths paths) {
  const auto [place, is_new] = states_.try_emplace(std::move(paths));
  place->second.paths = &place->first;
  if (is_new) bytes_ += sizeof(State) + (place->first.first.size() * sizeof(std::int32_t));
  return &place->second;
}

Regex::Matcher::State* Regex::Matcher::step(State* from, char32_t character) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 20;
  Paths paths{follow(*from->paths, character), U' '};
  if (!paths.first.empty() && character == '\n') paths.second = U'\n';
  if (!paths.first.empty() && is_in_word(character)) paths.second = U'_';
  const bool is_full = bytes_ > kMostBytes;
  if (is_full) forget();
  State* const to = state_of(std::move(paths));
  if (!is_full && character < from->next.size()) from->next[character] = to;
  return to;
}

std::vector<std::int32_t> Regex::Matcher::follow(const Paths& paths, char32_t character) {
  const auto end = static_cast<std::int32_t>(regex_.program_.size());
  std::vector<std::int32_t> here = paths.first;
  std::vector<std::int32_t> next;
  ++visits_;
  while (!here.empty()) {
    const std::int32_t place = here.back();
    here.pop_back();
    if (std::exchange(last_visit_[place], visits_) == visits_) continue;
    if (place == end) {
      if (character == kNoCharacter) next.push_back(end);
      continue;
    }
    const auto [code, argument] = regex_.program_[place];
    if (code == Code::Read) {
      if (character != kNoCharacter && regex_.sets_[argument].contains(character))
        next.push_back(place + 1);
    } else if (code == Code::Fork || code == Code::Jump) {
      here.push_back(place + argument);
      if (code == Code::Fork) here.push_back(place + 1);
    } else if (holds(code, paths.second, character)) {
      here.push_back(place + 1);
    }
  }
  std::sort(next.begin(), next.end());
  return next;
}

}  // namespace ferrule::ops
