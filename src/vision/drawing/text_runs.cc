#include "vision/drawing/text_runs.h"

#include <algorithm>

namespace ferrule::vision {
namespace {

enum class Flow { Neutral, Left, Right, Number };

hb_unicode_general_category_t category_of(char32_t letter) {
  return hb_unicode_general_category(hb_unicode_funcs_get_default(), letter);
}

hb_script_t script_of(char32_t letter) {
  return hb_unicode_script(hb_unicode_funcs_get_default(), letter);
}

bool is_shared(hb_script_t script) {
  return script == HB_SCRIPT_COMMON || script == HB_SCRIPT_INHERITED;
}

Flow own_flow(char32_t letter) {
  if (category_of(letter) == HB_UNICODE_GENERAL_CATEGORY_DECIMAL_NUMBER) return Flow::Number;
  const hb_script_t script = script_of(letter);
  if (is_shared(script)) return Flow::Neutral;
  return hb_script_get_horizontal_direction(script) == HB_DIRECTION_RTL ? Flow::Right : Flow::Left;
}

/// A character takes the flow of what it belongs to: a mark its letter's, and a sign its number's.
std::vector<Flow> flows_in(std::u32string_view text) {
  const auto is_digit = [&](std::size_t i) {
    return i < text.size() && own_flow(text[i]) == Flow::Number;
  };
  std::vector<Flow> flows;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto is_in = [&](std::u32string_view set) { return set.find(text[i]) != set.npos; };
    const bool is_sign = is_in(U".,:/+-")
                             ? is_digit(i - 1) && is_digit(i + 1)
                             : is_in(U"#$%\u00B0\u20AC") && (is_digit(i - 1) || is_digit(i + 1));
    const bool follows =
        i > 0 && (is_attached(text[i]) ||
                  category_of(text[i]) == HB_UNICODE_GENERAL_CATEGORY_MODIFIER_LETTER);
    flows.push_back(follows ? flows.back() : is_sign ? Flow::Number : own_flow(text[i]));
  }
  return flows;
}

std::vector<int> levels_in(std::u32string_view text) {
  std::vector<Flow> flows = flows_in(text);
  const auto is_letter = [](Flow flow) { return flow == Flow::Left || flow == Flow::Right; };
  const auto first = std::ranges::find_if(flows, is_letter);
  const Flow base = first == flows.end() ? Flow::Left : *first;

  // To its neighbours, a number counts as the letter before it.
  std::vector<Flow> sides = flows;
  Flow last_letter = base;
  for (Flow& side : sides) {
    if (side == Flow::Number) side = last_letter;
    if (side != Flow::Neutral) last_letter = side;
  }

  // What is neutral follows its neighbours if they agree. A bracket closes as it opened.
  std::vector<int> levels;
  std::vector<Flow> brackets;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const hb_unicode_general_category_t category = category_of(text[i]);
    if (category == HB_UNICODE_GENERAL_CATEGORY_CLOSE_PUNCTUATION && !brackets.empty()) {
      sides[i] = brackets.back();
      brackets.pop_back();
    } else if (sides[i] == Flow::Neutral) {
      const auto next = std::find_if(sides.begin() + static_cast<int>(i), sides.end(), is_letter);
      sides[i] = i > 0 && next != sides.end() && *next == sides[i - 1] ? *next : base;
    }
    if (category == HB_UNICODE_GENERAL_CATEGORY_OPEN_PUNCTUATION) brackets.push_back(sides[i]);
    const bool is_nested = sides[i] == Flow::Right ? flows[i] == Flow::Number : base == Flow::Right;
    levels.push_back(is_nested ? 2 : sides[i] == Flow::Right ? 1 : 0);
  }
  return levels;
}

}  // namespace

bool is_attached(char32_t letter) {
  const hb_unicode_general_category_t category = category_of(letter);
  return category == HB_UNICODE_GENERAL_CATEGORY_NON_SPACING_MARK ||
         category == HB_UNICODE_GENERAL_CATEGORY_SPACING_MARK ||
         category == HB_UNICODE_GENERAL_CATEGORY_ENCLOSING_MARK ||
         category == HB_UNICODE_GENERAL_CATEGORY_FORMAT;
}

bool is_visible(char32_t letter) {
  const hb_unicode_general_category_t category = category_of(letter);
  return category != HB_UNICODE_GENERAL_CATEGORY_SPACE_SEPARATOR &&
         category != HB_UNICODE_GENERAL_CATEGORY_LINE_SEPARATOR &&
         category != HB_UNICODE_GENERAL_CATEGORY_PARAGRAPH_SEPARATOR &&
         category != HB_UNICODE_GENERAL_CATEGORY_CONTROL &&
         category != HB_UNICODE_GENERAL_CATEGORY_FORMAT;
}

std::vector<TextRun> text_runs(std::u32string_view text) {
  const std::vector<int> levels = levels_in(text);
  std::vector<TextRun> runs;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // ASCII's digits and signs count as Latin, since the fonts of other scripts often lack them.
    hb_script_t script = text[i] < 0x80 ? HB_SCRIPT_LATIN : script_of(text[i]);
    if (is_shared(script)) script = runs.empty() ? HB_SCRIPT_LATIN : runs.back().script;
    if (runs.empty() || runs.back().script != script || runs.back().level != levels[i]) {
      runs.push_back({i, i, script, levels[i]});
    }
    ++runs.back().end;
  }

  for (const int level : {2, 1}) {
    const auto is_within = [&](const TextRun& run) { return run.level >= level; };
    for (auto end = runs.begin(); end != runs.end();) {
      const auto start = std::find_if(end, runs.end(), is_within);
      end = std::find_if_not(start, runs.end(), is_within);
      std::reverse(start, end);
    }
  }
  return runs;
}

}  // namespace ferrule::vision
