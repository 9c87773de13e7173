#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vision/drawing/font.h"
#include "vision/drawing/lettering.h"

namespace ferrule::vision {

/// Any bytes as valid UTF-8 without control characters. Long text is cut, and ends in dots.
std::string as_short_line(std::string_view text);

/// Sets text in the first fonts that have its letters. A file is opened only when those before it
/// lack a letter. For one thread; the lines that it gives do not need it.
class Typesetter {
 public:
  explicit Typesetter(std::vector<std::filesystem::path> files) : files_(std::move(files)) {}

  /// Sets `as_short_line(text)`. None if a letter is in no font; ASCII needs none. The line has no
  /// glyphs if nothing in the text shows.
  std::optional<TextLine> set(std::string_view text);

 private:
  /// Adds a font, unless no file is left.
  bool open_next();

  /// The longest start of the run that one font draws.
  Font::Shaped shape(std::u32string_view text, const TextRun& run);

  std::vector<std::filesystem::path> files_;
  std::size_t opened_ = 0;
  std::vector<Font> fonts_;
};

}  // namespace ferrule::vision
