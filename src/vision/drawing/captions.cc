#include "vision/drawing/captions.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "base/format.h"
#include "vision/drawing/font_files.h"
#include "vision/drawing/typesetter.h"

namespace ferrule::vision {

Captions::Captions(std::span<const std::string> names) {
  Typesetter typesetter(font_files());
  for (const std::string& name : names) {
    const auto [entry, is_new] = letterings_.try_emplace(name);
    if (!is_new) continue;
    std::optional<TextLine> line = typesetter.set(name);
    if (!line) without_font_.push_back(as_short_line(name));
    if (line && !line->glyphs.empty())
      entry->second = std::make_unique<Lettering>(std::move(*line));
  }
  const auto add_piece = [&](std::string_view text) {
    pieces_.try_emplace(text, typesetter.set(text).value());
  };
  add_piece("class");
  constexpr std::string_view kSigns = "0123456789 %-";
  for (std::size_t i = 0; i < kSigns.size(); ++i) add_piece(kSigns.substr(i, 1));
}

bool Captions::knows(const Detection& detection) const {
  return letterings_.contains(detection.name) ||
         detection.name == format("class {}", detection.label);
}

std::vector<const Lettering*> Captions::of(const Detection& detection) const {
  const auto name = letterings_.find(detection.name);
  const bool is_named = name != letterings_.end() && name->second &&
                        detection.name != format("class {}", detection.label);
  const long percent = detection.score > 0 ? std::lround(std::min(detection.score, 1.0F) * 100) : 0;
  const std::string rest =
      is_named ? format(" {}%", percent) : format(" {} {}%", detection.label, percent);
  std::vector<const Lettering*> caption = {is_named ? name->second.get() : &pieces_.at("class")};
  for (const char& sign : rest) caption.push_back(&pieces_.at({&sign, 1}));
  return caption;
}

}  // namespace ferrule::vision
