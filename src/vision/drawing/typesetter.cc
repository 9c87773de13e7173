#include "vision/drawing/typesetter.h"

#include <utf8.h>

#include <algorithm>
#include <iterator>
#include <string>

#include "ferrule/error.h"
#include "vision/drawing/stb_font.h"
#include "vision/drawing/text_runs.h"

namespace ferrule::vision {
namespace {

void extend(TextLine& line, const TextLine& more) {
  for (const auto& [outline, place] : more.glyphs) {
    if (!outline->empty()) line.glyphs.push_back({outline, {line.width + place.x, place.y}});
  }
  line.width += more.width;
}

}  // namespace

std::string as_short_line(std::string_view text) {
  constexpr std::size_t kMostLetters = 48;
  std::string valid;
  utf8::replace_invalid(text.begin(), text.end(), std::back_inserter(valid), U'?');
  std::u32string letters = utf8::utf8to32(valid);
  std::ranges::replace_if(
      letters, [](char32_t c) { return !is_visible(c) && !is_attached(c); }, U' ');
  if (letters.size() <= kMostLetters) return utf8::utf32to8(letters);
  std::size_t end = kMostLetters;
  while (end > 0 && is_attached(letters[end])) --end;
  return utf8::utf32to8(letters.substr(0, end)) + "...";
}

bool Typesetter::open_next() {
  while (opened_ < files_.size()) {
    try {
      fonts_.emplace_back(files_[opened_++]);
      return true;
    } catch (const Error&) {
      continue;  // One broken file must not cost the user the other fonts.
    }
  }
  return false;
}

Font::Shaped Typesetter::shape(std::u32string_view text, const TextRun& run) {
  Font::Shaped best = {.end = run.start};
  for (std::size_t i = 0; best.end < run.end && (i < fonts_.size() || open_next()); ++i) {
    if (!fonts_[i].may_draw(text[run.start]) || !fonts_[i].may_draw(text[best.end])) continue;
    Font::Shaped shaped = fonts_[i].shape(text, run);
    if (shaped.end > best.end) best = std::move(shaped);
  }
  if (best.end > run.start || text[run.start] > U'~') return best;
  const char32_t letter =
      run.is_right_to_left() ? hb_unicode_mirroring(hb_unicode_funcs_get_default(), text[run.start])
                             : text[run.start];
  return {built_in_letter(static_cast<char>(letter)), run.start + 1};
}

std::optional<TextLine> Typesetter::set(std::string_view text) {
  const std::u32string letters = utf8::utf8to32(as_short_line(text));
  TextLine line;
  for (TextRun run : text_runs(letters)) {
    std::vector<TextLine> pieces;
    while (run.start < run.end) {
      Font::Shaped shaped = shape(letters, run);
      if (shaped.end == run.start && is_visible(letters[run.start])) return std::nullopt;
      pieces.push_back(std::move(shaped.line));
      run.start = std::max(shaped.end, run.start + 1);
    }
    if (run.is_right_to_left()) std::ranges::reverse(pieces);
    for (const TextLine& piece : pieces) extend(line, piece);
  }
  return line;
}

}  // namespace ferrule::vision
