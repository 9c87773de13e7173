#include "ferrule/annotator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/errors.h"
#include "base/system.h"
#include "vision/drawing/captions.h"
#include "vision/drawing/painter.h"

namespace ferrule {
namespace vision {
namespace {

constexpr auto kPalette = std::to_array<Colour>({{255, 214, 0},
                                                 {0, 200, 255},
                                                 {255, 64, 160},
                                                 {100, 230, 20},
                                                 {255, 130, 20},
                                                 {130, 80, 255},
                                                 {0, 225, 170},
                                                 {235, 40, 50},
                                                 {30, 100, 255},
                                                 {255, 160, 200},
                                                 {0, 140, 70},
                                                 {200, 40, 220},
                                                 {190, 240, 130},
                                                 {160, 90, 30},
                                                 {170, 180, 255},
                                                 {0, 120, 140}});

std::size_t palette_index(const Detection& detection) {
  return static_cast<std::size_t>(detection.label) % kPalette.size();
}

Colour colour_of(const Detection& detection) { return kPalette[palette_index(detection)]; }

Colour ink_on(Colour ground) {
  const bool is_light = 30 * ground[0] + 59 * ground[1] + 11 * ground[2] > 140 * 100;
  return is_light ? Colour{0, 0, 0} : Colour{255, 255, 255};
}

/// COCO's key points are the nose, and then the left and the right eye, ear, shoulder, elbow,
/// wrist, hip, knee and ankle.
constexpr std::size_t kCocoKeypoints = 17;
constexpr auto kCocoLimbs = std::to_array<std::array<std::size_t, 2>>({{5, 6},
                                                                       {11, 12},
                                                                       {5, 11},
                                                                       {6, 12},
                                                                       {11, 13},
                                                                       {13, 15},
                                                                       {12, 14},
                                                                       {14, 16},
                                                                       {5, 7},
                                                                       {7, 9},
                                                                       {6, 8},
                                                                       {8, 10},
                                                                       {3, 5},
                                                                       {4, 6},
                                                                       {1, 2},
                                                                       {0, 1},
                                                                       {0, 2},
                                                                       {1, 3},
                                                                       {2, 4}});

/// For a limb, or for a key point that is given twice.
Colour colour_of_limb(std::size_t from, std::size_t to) {
  constexpr Colour kHead = {60, 240, 90};
  constexpr Colour kAcross = {255, 80, 220};
  constexpr Colour kLeft = {40, 170, 255};
  constexpr Colour kRight = {255, 140, 30};
  return from < 5 ? kHead : from % 2 != to % 2 ? kAcross : from % 2 == 1 ? kLeft : kRight;
}

/// Letters and lines grow with the picture.
struct DrawingStyle {
  explicit DrawingStyle(Size picture) {
    const int wanted = (picture.width + picture.height) / 105;
    while (text_size + 1 < kTextSizes.size() && kTextSizes[text_size + 1] <= wanted) ++text_size;
    em = kTextSizes[text_size];
    line = em / 7;
  }

  std::size_t text_size = 0;
  int em;
  int line;
};

/// The part of a box that is in the picture. NaN becomes 0.
Rect visible_part(const Box& box, Size picture) {
  const auto within = [](float place, int most) {
    return place > 0 ? static_cast<int>(std::lround(std::min(place, static_cast<float>(most)))) : 0;
  };
  return {within(box.left, picture.width), within(box.top, picture.height),
          within(box.right, picture.width), within(box.bottom, picture.height)};
}

void draw_box(Painter& painter, const Detection& detection, int line) {
  const Colour colour = colour_of(detection);
  if (detection.rotated_box) {
    const std::array<Point, 4> corners = detection.rotated_box->corners();
    for (std::size_t i = 0; i < corners.size(); ++i) {
      painter.line(corners[i], corners[(i + 1) % corners.size()], static_cast<float>(line), colour);
    }
    return;
  }
  const auto [left, top, right, bottom] = visible_part(detection.box, painter.size());
  painter.fill({left, top, right, std::min(top + line, bottom)}, colour);
  painter.fill({left, top, std::min(left + line, right), bottom}, colour);
  painter.fill({std::max(right - line, left), top, right, bottom}, colour);
  painter.fill({left, std::max(bottom - line, top), right, bottom}, colour);
}

void draw_keypoints(Painter& painter, const Detection& detection, float line) {
  const std::vector<Keypoint>& points = detection.keypoints;
  const auto is_seen = [&](std::size_t i) { return points[i].score > 0.5F; };
  const auto place = [&](std::size_t i) { return Point{points[i].x, points[i].y}; };
  const bool is_person = points.size() == kCocoKeypoints;
  for (const auto& [from, to] : kCocoLimbs) {
    if (is_person && is_seen(from) && is_seen(to)) {
      painter.line(place(from), place(to), line, colour_of_limb(from, to));
    }
  }
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (!is_seen(i)) continue;
    painter.dot(place(i), 1.4F * line + 1, is_person ? colour_of_limb(i, i) : colour_of(detection));
  }
}

struct NameTag {
  std::vector<const Lettering::Raster*> pieces;
  Rect anchor;  ///< Its left and top are the corner that the tag belongs to.
  Rect rect;
  int ascent = 0;
  int margin = 0;
};

/// The tag stands on the box's top left corner, or a rotated box's highest. It moves inwards where
/// it would leave the picture, and below earlier tags whose corner is near its own.
NameTag tag_of(const Detection& detection, const Captions& captions, const DrawingStyle& style,
               Size picture, std::span<const NameTag> earlier) {
  NameTag tag = {.ascent = style.em, .margin = style.em / 4};
  int width = 2 * tag.margin;
  int descent = style.em * 3 / 10;
  for (const Lettering* lettering : captions.of(detection)) {
    const Lettering::Raster* piece = tag.pieces.emplace_back(&lettering->in_size(style.text_size));
    width += piece->stencil.size.width;
    tag.ascent = std::max(tag.ascent, piece->ascent + 1);
    descent = std::max(descent, piece->stencil.size.height - piece->ascent + 1);
  }
  const int height = tag.ascent + descent;

  Point corner = {detection.box.left, detection.box.top};
  if (detection.rotated_box) {
    corner = std::ranges::min(detection.rotated_box->corners(), {}, &Point::y);
  }
  const Rect anchor = tag.anchor = visible_part({corner.x, corner.y}, picture);
  const int left = std::max(0, std::min(anchor.left, picture.width - width));
  int top = anchor.top < height ? std::max(0, std::min(anchor.top, picture.height - height))
                                : anchor.top - height;
  for (const NameTag& other : earlier) {
    const bool collides = std::abs(other.anchor.left - anchor.left) < style.em &&
                          std::abs(other.anchor.top - anchor.top) < style.em &&
                          top < other.rect.bottom && other.rect.top < top + height;
    if (collides && other.rect.bottom + height <= picture.height) top = other.rect.bottom;
  }
  tag.rect = {left, top, left + width, top + height};
  return tag;
}

void draw_tag(Painter& painter, const NameTag& tag, Colour colour, const Shades& shades) {
  painter.fill(tag.rect, colour);
  int left = tag.rect.left + tag.margin;
  for (const Lettering::Raster* piece : tag.pieces) {
    painter.stamp(piece->stencil, left, tag.rect.top + tag.ascent - piece->ascent, shades);
    left += piece->stencil.size.width;
  }
}

void check_mask(const Mask& mask) {
  if (mask.width < 0 || mask.height < 0 ||
      mask.pixels.size() != static_cast<std::uint64_t>(mask.width) * mask.height) {
    invalid("expected a mask of {}x{} to have as many pixels, got {}", mask.width, mask.height,
            mask.pixels.size());
  }
}

std::string advice_on_fonts() {
  if (!environment("FERRULE_FONTS").empty()) return "Add one to FERRULE_FONTS, or unset that";
#if defined(__linux__)
  return "Install one (on Debian or Ubuntu: apt install fonts-noto-core fonts-noto-cjk), or name "
         "its file in FERRULE_FONTS";
#else
  return "Install one, such as the script's Noto Sans, or name its file in FERRULE_FONTS";
#endif
}

}  // namespace
}  // namespace vision

struct Annotator::State {
  explicit State(std::span<const std::string> names) : captions(names) {
    for (const vision::Colour colour : vision::kPalette) {
      shades.push_back(vision::shades_between(colour, vision::ink_on(colour)));
    }
  }

  vision::Captions captions;
  std::vector<vision::Shades> shades;  ///< For each colour of the palette.
};

Annotator::Annotator(const ClassNames& names) {
  std::vector<std::string> all;
  for (const auto& [label, name] : names) all.push_back(name);
  state_ = std::make_shared<State>(all);
}

void Annotator::draw(Picture& picture, std::span<const Detection> detections) const {
  using namespace vision;
  std::vector<std::string> unknown;
  for (const Detection& detection : detections) {
    if (detection.mask) check_mask(*detection.mask);
    if (!state_->captions.knows(detection)) unknown.push_back(detection.name);
  }
  std::optional<Captions> others;
  if (!unknown.empty()) others.emplace(unknown);

  Painter painter(picture);
  const DrawingStyle style(painter.size());
  std::vector<NameTag> tags;
  for (const Detection& detection : detections) {
    const Captions& captions = state_->captions.knows(detection) ? state_->captions : *others;
    tags.push_back(tag_of(detection, captions, style, painter.size(), tags));
  }

  // In each layer the best detection comes last, to lie on top.
  const auto draw_layer = [&](const auto& draw_one) {
    for (std::size_t i = detections.size(); i-- > 0;) draw_one(detections[i], tags[i]);
  };
  draw_layer([&](const Detection& detection, const NameTag&) {
    if (detection.mask) painter.tint(*detection.mask, colour_of(detection));
  });
  draw_layer([&](const Detection& detection, const NameTag&) {
    draw_box(painter, detection, style.line);
    draw_keypoints(painter, detection, static_cast<float>(style.line));
  });
  draw_layer([&](const Detection& detection, const NameTag& tag) {
    draw_tag(painter, tag, colour_of(detection), state_->shades[palette_index(detection)]);
  });
}

std::vector<std::string> Annotator::warnings() const {
  constexpr std::size_t kMostListed = 3;
  const std::vector<std::string>& names = state_->captions.without_font();
  if (names.empty()) return {};
  std::string listed;
  for (const std::string& name : std::span(names).first(std::min(names.size(), kMostListed))) {
    listed += format("{}\"{}\"", listed.empty() ? "" : ", ", name);
  }
  if (names.size() > kMostListed) listed += format(" and {} more", names.size() - kMostListed);
  return {format("no font has the letters of {}, so tags show the class's number. {}", listed,
                 vision::advice_on_fonts())};
}

std::vector<std::string> annotate(Picture& picture, std::span<const Detection> detections) {
  ClassNames names;  // Two detections may give one class different names.
  for (const Detection& detection : detections) names.emplace(names.size(), detection.name);
  const Annotator annotator(names);
  annotator.draw(picture, detections);
  return annotator.warnings();
}

}  // namespace ferrule
