#pragma once

#include <third_party/harfbuzz.h>

#include <cstddef>
#include <string_view>
#include <vector>

namespace ferrule::vision {

/// Letters of one script and direction, which is what a shaper takes.
struct TextRun {
  std::size_t start = 0;
  std::size_t end = 0;
  hb_script_t script = HB_SCRIPT_LATIN;
  int level = 0;  ///< As in Unicode's bidirectional algorithm: odd from right to left.

  bool is_right_to_left() const { return level % 2 == 1; }
};

/// The runs of a line, as they are shown from left to right. The order follows Unicode's
/// bidirectional algorithm for letters, numbers and brackets. Its control characters do nothing.
std::vector<TextRun> text_runs(std::u32string_view text);

/// Whether a character belongs to the one before it, as an accent or a joiner does.
bool is_attached(char32_t letter);

/// Whether a character should leave ink.
bool is_visible(char32_t letter);

}  // namespace ferrule::vision
