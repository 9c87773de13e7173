#include "ops/text/regex.h"

#include <algorithm>

#include "ops/text/unicode.h"

namespace ferrule::ops {
namespace {

bool is_in_word(char32_t c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// One character of each kind that assertions tell apart. The last stands for none.
constexpr std::array kKindsOfCharacter{U' ', U'\n', U'_', char32_t{0x110000}};

std::size_t kind_of(char32_t c) {
  if (is_in_word(c)) return 2;
  return c == kKindsOfCharacter[3] ? 3 : static_cast<std::size_t>(c == '\n');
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
    : regex_(regex), last_visit_(regex.program_.size() + 2) {
  static_assert(kKindsOfCharacter.back() == kNoCharacter);
}

bool Regex::Matcher::matches(std::string_view text) {
  State* state = start_after(kNoCharacter);
  const auto read = [&](const auto& characters) {
    for (const auto each : characters) state = step(state, static_cast<char32_t>(each));
  };
  is_ascii(text) ? read(text) : read(decode_utf8(text));
  if (!state->accepts) state->accepts = !follow(*state->paths, kNoCharacter).empty();
  return *state->accepts;
}

void Regex::Matcher::search(std::u32string_view text, const Visit& visit) {
  // Each start is tried in turn. One that comes to a place in the same state as an earlier one did,
  // beyond every match so far, can match no more either. So `a+b` takes linear time over "aaa...".
  // Neighbouring starts note their states at different places, so `(aa)+b` does too.
  constexpr std::size_t kBetweenNotes = 32;
  std::vector<std::size_t> noted(text.size() + 1);
  std::size_t matched_up_to = 0;
  for (std::size_t begin = 0; begin <= text.size();) {
    State* state = start_after(begin > 0 ? text[begin - 1] : kNoCharacter);
    std::optional<std::size_t> end;
    for (std::size_t at = begin; !state->has_ended; ++at) {
      if (noted[at] == state->number && at > matched_up_to) break;
      if ((at - begin) % kBetweenNotes == 0) noted[at] = state->number;
      state = step(state, at < text.size() ? text[at] : kNoCharacter);
      if (state->has_matched) end = at;
    }
    matched_up_to = std::max(matched_up_to, end.value_or(0));
    begin = end ? visit(begin, *end) : begin + 1;
  }
}

void Regex::Matcher::forget() {
  states_.clear();
  bytes_ = 0;
  starts_ = {};
}

Regex::Matcher::State* Regex::Matcher::state_of(Paths paths) {
  const auto [place, is_new] = states_.try_emplace(std::move(paths));
  State& state = place->second;
  if (!is_new) return &state;
  const std::vector<std::int32_t>& places = place->first.first;
  state.paths = &place->first;
  state.number = ++made_;
  state.has_matched = !places.empty() && places.back() > std::ssize(regex_.program_);
  state.has_ended = places.size() == (state.has_matched ? 1U : 0U);
  bytes_ += sizeof(State) + (places.size() * sizeof(std::int32_t));
  return &state;
}

Regex::Matcher::State* Regex::Matcher::start_after(char32_t character) {
  State*& start = starts_[kind_of(character)];
  if (start == nullptr) start = state_of({{0}, kKindsOfCharacter[kind_of(character)]});
  return start;
}

Regex::Matcher::State* Regex::Matcher::new_step(State* from, char32_t character) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 20;
  Paths paths{follow(*from->paths, character), U' '};
  if (!paths.first.empty()) paths.second = kKindsOfCharacter[kind_of(character)];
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
    if (place >= end) {
      if (place == end) next.push_back(end + 1);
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
