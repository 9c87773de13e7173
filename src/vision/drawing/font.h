#pragma once

#include <third_party/harfbuzz.h>

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string_view>

#include "vision/drawing/font_tables.h"
#include "vision/drawing/lettering.h"
#include "vision/drawing/text_runs.h"

namespace ferrule::vision {

/// A TrueType or OpenType font. For one thread.
class Font {
 public:
  struct Shaped {
    TextLine line;
    std::size_t end = 0;  ///< Of the letters that the line shows.
  };

  /// Throws an Error if the file is broken or cannot be read.
  explicit Font(const std::filesystem::path& file);

  /// Whether the font claims the letter, or need not. It is much cheaper to ask than to shape.
  bool may_draw(char32_t letter) const;

  /// Shapes a run of `text`, up to the first letter that the font cannot draw.
  Shaped shape(std::u32string_view text, TextRun run);

 private:
  const std::shared_ptr<const Outline>& outline_of(hb_codepoint_t glyph);

  HarfBuzzPointer<hb_font_t> font_;
  float em_;  ///< In the font's units.
  std::map<hb_codepoint_t, std::shared_ptr<const Outline>> outlines_;
};

}  // namespace ferrule::vision
