#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string>

#include "base/format.h"
#include "ferrule/annotator.h"
#include "vision/size.h"
#include "vision/stb_font.h"

namespace ferrule {
namespace vision {
namespace {

using Colour = std::array<std::uint8_t, kChannels>;

/// All light enough for black text.
constexpr std::array<Colour, 8> kPalette = {{{255, 221, 0},
                                             {0, 229, 255},
                                             {255, 128, 223},
                                             {118, 255, 3},
                                             {255, 152, 48},
                                             {179, 157, 255},
                                             {255, 255, 255},
                                             {255, 118, 118}}};

Colour colour_of(int label) { return kPalette[static_cast<std::size_t>(label) % kPalette.size()]; }

/// NaN becomes 0.
float within(float value, int most) {
  return value > 0 ? std::min(value, static_cast<float>(most)) : 0;
}

/// The part of a box that is in the picture, in whole pixels.
Box visible(const Box& box, const Picture& picture) {
  const auto x = [&](float place) { return std::round(within(place, picture.width())); };
  const auto y = [&](float place) { return std::round(within(place, picture.height())); };
  return {x(box.left), y(box.top), x(box.right), y(box.bottom)};
}

void paint(Picture& picture, const Box& box, Colour colour) {
  const auto [left, top, right, bottom] = visible(box, picture);
  const auto index = [](float place) { return static_cast<std::size_t>(place); };
  for (std::size_t y = index(top); y < index(bottom); ++y) {
    std::uint8_t* row = &picture.pixels()[y * picture.width() * kChannels];
    for (std::size_t x = index(left); x < index(right); ++x) {
      std::memcpy(row + x * kChannels, colour.data(), kChannels);
    }
  }
}

/// The font has only ASCII. Any other letter becomes '?', and a name of nothing else its number.
std::string caption(const Detection& detection) {
  constexpr std::size_t kLongestName = 40;
  std::string name;
  for (const unsigned char c : detection.name) {
    const bool continues_a_letter = (c & 0xC0) == 0x80;
    if (!continues_a_letter) name += c < ' ' || c > '~' ? '?' : static_cast<char>(c);
  }
  if (name.find_first_not_of("? ") == std::string::npos) name = format("class {}", detection.label);
  return format("{} {}%", name.substr(0, kLongestName),
                std::lround(within(detection.score, 1) * 100));
}

void draw_outline(Picture& picture, const Detection& detection, float line) {
  const Colour colour = colour_of(detection.label);
  const auto [left, top, right, bottom] = visible(detection.box, picture);
  paint(picture, {left, top, right, top + line}, colour);
  paint(picture, {left, bottom - line, right, bottom}, colour);
  paint(picture, {left, top, left + line, bottom}, colour);
  paint(picture, {right - line, top, right, bottom}, colour);
}

void draw_tag(Picture& picture, const Detection& detection, float scale) {
  const Lettering lettering = letter(caption(detection));
  const float margin = 2 * scale;
  const float width = lettering.width * scale + 2 * margin;
  const float height = Lettering::kHeight * scale + 2 * margin;

  // The tag moves inwards where it would leave the picture.
  const Box box = visible(detection.box, picture);
  const float x = std::max(0.0F, std::min(box.left, static_cast<float>(picture.width()) - width));
  const float y = std::max(0.0F, box.top - height);
  paint(picture, {x, y, x + width, y + height}, colour_of(detection.label));
  for (const Box& stroke : lettering.strokes) {
    paint(picture,
          {x + margin + stroke.left * scale, y + margin + stroke.top * scale,
           x + margin + stroke.right * scale, y + margin + stroke.bottom * scale},
          Colour{});
  }
}

}  // namespace
}  // namespace vision

Annotator::Annotator(std::span<const std::string>) {}

std::vector<std::string> Annotator::warnings() const { return {}; }

std::vector<std::string> annotate(Picture& picture, std::span<const Detection> detections) {
  const Annotator annotator(std::span<const std::string>{});
  annotator.draw(picture, detections);
  return annotator.warnings();
}

void Annotator::draw(Picture& picture, std::span<const Detection> detections) const {
  // Lines and letters grow with the picture.
  const float scale =
      std::ceil(static_cast<float>(std::max(picture.width(), picture.height())) / 600);
  for (const Detection& detection : detections) vision::draw_outline(picture, detection, scale + 1);
  std::for_each(detections.rbegin(), detections.rend(),
                [&](const Detection& detection) { vision::draw_tag(picture, detection, scale); });
}

}  // namespace ferrule
