#include "vision/annotate.h"

#include <algorithm>
#include <cmath>
#include <string>

#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-function"
#endif
#include <stb_easy_font.h>

namespace ferrule::vision {
namespace {

/// All light enough for black text.
constexpr std::array<Colour, 8> kPalette = {{{255, 221, 0},
                                             {0, 229, 255},
                                             {255, 128, 223},
                                             {118, 255, 3},
                                             {255, 152, 48},
                                             {179, 157, 255},
                                             {255, 255, 255},
                                             {255, 118, 118}}};

/// Whatever lies outside the picture is left out.
void fill(Picture& picture, const Box& box, Colour colour) {
  const auto pixel = [](float place, int most) {
    return static_cast<int>(std::clamp<long>(std::lround(place), 0, most));
  };
  const auto [width, height] = picture.size();
  const int left = pixel(box.left, width);
  const int right = pixel(box.right, width);
  for (int y = pixel(box.top, height); y < pixel(box.bottom, height); ++y) {
    for (int x = left; x < right; ++x) picture.at(x, y) = colour;
  }
}

std::string caption(std::string_view name, float score) {
  constexpr std::size_t kLongestName = 40;
  std::string text(name.substr(0, kLongestName));
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text + " " + std::to_string(std::lround(std::clamp(score, 0.0F, 1.0F) * 100)) + "%";
}

void write(Picture& picture, std::string& text, float left, float top, float scale) {
  // stb draws a letter as a few rectangles.
  struct Corner {
    float x, y, z;
    std::uint32_t colour;
  };
  using Stroke = std::array<Corner, 4>;
  constexpr std::size_t kMostStrokesPerLetter = 16;
  std::vector<Stroke> strokes(text.size() * kMostStrokesPerLetter);
  strokes.resize(stb_easy_font_print(0, 0, text.data(), nullptr, strokes.data(),
                                     static_cast<int>(strokes.size() * sizeof(Stroke))));
  for (const Stroke& stroke : strokes) {
    fill(picture,
         {left + stroke[0].x * scale, top + stroke[0].y * scale, left + stroke[2].x * scale,
          top + stroke[2].y * scale},
         Colour{});
  }
}

/// Lines and letters grow with the picture.
float scale_for(Size size) {
  return std::ceil(static_cast<float>(std::max(size.width, size.height)) / 600);
}

Colour colour_of(int label) { return kPalette[static_cast<std::size_t>(label) % kPalette.size()]; }

}  // namespace

void draw_box(Picture& picture, const Detection& detection) {
  const float line = scale_for(picture.size()) + 1;
  const Colour colour = colour_of(detection.label);
  const auto [left, top, right, bottom] = detection.box;
  fill(picture, {left, top, right, top + line}, colour);
  fill(picture, {left, bottom - line, right, bottom}, colour);
  fill(picture, {left, top, left + line, bottom}, colour);
  fill(picture, {right - line, top, right, bottom}, colour);
}

void draw_tag(Picture& picture, const Detection& detection, std::string_view name) {
  std::string text = caption(name, detection.score);
  const float scale = scale_for(picture.size());
  const float margin = 2 * scale;
  const float width = static_cast<float>(stb_easy_font_width(text.data())) * scale + 2 * margin;
  const float height = 8 * scale + 2 * margin;

  // The tag moves inwards where it would leave the picture.
  const float rightmost = static_cast<float>(picture.size().width) - width;
  const float x = std::max(0.0F, std::min(std::round(detection.box.left), rightmost));
  const float y = std::max(0.0F, std::round(detection.box.top) - height);
  fill(picture, {x, y, x + width, y + height}, colour_of(detection.label));
  write(picture, text, x + margin, y + margin, scale);
}

}  // namespace ferrule::vision
