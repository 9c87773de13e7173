#include "vision/drawing/font.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace ferrule::vision {
namespace {

/// Takes a glyph's curves from HarfBuzz, as straight edges in ems.
struct GlyphPen {
  /// The most that a glyph keeps. They are reserved, as no exception may pass through HarfBuzz.
  static constexpr std::size_t kMostEdges = 1 << 13;

  /// A Bézier curve of any degree.
  template <std::size_t kCount>
  void curve(const std::array<Point, kCount>& controls) {
    float bend = 0;
    for (std::size_t i = 2; i < kCount; ++i) {
      bend += std::hypot(controls[i].x - 2 * controls[i - 1].x + controls[i - 2].x,
                         controls[i].y - 2 * controls[i - 1].y + controls[i - 2].y);
    }
    // The edges stay within about a thousandth of an em of the curve.
    const int steps = 1 + static_cast<int>(std::min(16.0F, std::sqrt(bend / em * 250)));
    Point from = {controls[0].x / em, -controls[0].y / em};
    for (int step = 1; step <= steps && edges.size() < kMostEdges; ++step) {
      const float t = static_cast<float>(step) / static_cast<float>(steps);
      std::array<Point, kCount> points = controls;
      for (std::size_t count = kCount - 1; count > 0; --count) {
        for (std::size_t i = 0; i < count; ++i) {
          points[i] = {std::lerp(points[i].x, points[i + 1].x, t),
                       std::lerp(points[i].y, points[i + 1].y, t)};
        }
      }
      const Point to = {points[0].x / em, -points[0].y / em};
      edges.push_back({std::exchange(from, to), to});
    }
  }

  float em;
  Outline edges = {};
};

Outline traced(hb_font_t* font, hb_codepoint_t glyph, float em) {
  const HarfBuzzPointer<hb_draw_funcs_t> functions(hb_draw_funcs_create(), hb_draw_funcs_destroy);
  hb_draw_funcs_set_line_to_func(
      functions.get(),
      [](hb_draw_funcs_t*, void* pen, hb_draw_state_t* at, float x, float y, void*) {
        static_cast<GlyphPen*>(pen)->curve<2>({{{at->current_x, at->current_y}, {x, y}}});
      },
      nullptr, nullptr);
  // HarfBuzz gives quadratic curves to this one too.
  hb_draw_funcs_set_cubic_to_func(
      functions.get(),
      [](hb_draw_funcs_t*, void* pen, hb_draw_state_t* at, float x1, float y1, float x2, float y2,
         float x, float y, void*) {
        static_cast<GlyphPen*>(pen)->curve<4>(
            {{{at->current_x, at->current_y}, {x1, y1}, {x2, y2}, {x, y}}});
      },
      nullptr, nullptr);
  GlyphPen pen = {em};
  pen.edges.reserve(GlyphPen::kMostEdges);
#if HB_VERSION_MAJOR >= 7
  hb_font_draw_glyph(font, glyph, functions.get(), &pen);
#else
  hb_font_get_glyph_shape(font, glyph, functions.get(), &pen);
#endif
  return {pen.edges.begin(), pen.edges.end()};
}

}  // namespace

Font::Font(const std::filesystem::path& file)
    : font_(hb_font_create(open_face(file).get()), hb_font_destroy),
      em_(static_cast<float>(hb_face_get_upem(hb_font_get_face(font_.get())))) {}

bool Font::may_draw(char32_t letter) const {
  hb_codepoint_t glyph = 0;
  return !is_visible(letter) || hb_font_get_nominal_glyph(font_.get(), letter, &glyph) != 0;
}

const std::shared_ptr<const Outline>& Font::outline_of(hb_codepoint_t glyph) {
  std::shared_ptr<const Outline>& outline = outlines_[glyph];
  if (!outline) outline = std::make_shared<Outline>(traced(font_.get(), glyph, em_));
  return outline;
}

Font::Shaped Font::shape(std::u32string_view text, TextRun run) {
  if (run.start == run.end) return {.end = run.start};
  const HarfBuzzPointer<hb_buffer_t> buffer(hb_buffer_create(), hb_buffer_destroy);
  const std::vector<std::uint32_t> letters(text.begin(), text.end());
  hb_buffer_add_utf32(buffer.get(), letters.data(), static_cast<int>(letters.size()),
                      static_cast<unsigned>(run.start), static_cast<int>(run.end - run.start));
  hb_buffer_set_script(buffer.get(), run.script);
  hb_buffer_set_direction(buffer.get(),
                          run.is_right_to_left() ? HB_DIRECTION_RTL : HB_DIRECTION_LTR);
  if (!hb_shape_full(font_.get(), buffer.get(), nullptr, 0, nullptr) ||
      !hb_buffer_allocation_successful(buffer.get())) {
    return {.end = run.start};
  }

  unsigned count = 0;
  const hb_glyph_info_t* glyphs = hb_buffer_get_glyph_infos(buffer.get(), &count);
  const hb_glyph_position_t* places = hb_buffer_get_glyph_positions(buffer.get(), nullptr);
  const auto in_ems = [&](hb_position_t units) { return static_cast<float>(units) / em_; };
  Shaped shaped = {.end = run.end};
  TextLine& line = shaped.line;
  std::vector<bool> is_inked(text.size());
  for (unsigned i = 0; i < count; ++i) {
    const std::shared_ptr<const Outline>& outline = outline_of(glyphs[i].codepoint);
    if (!outline->empty()) is_inked[glyphs[i].cluster] = true;
    line.glyphs.push_back(
        {outline, {line.width + in_ems(places[i].x_offset), -in_ems(places[i].y_offset)}});
    line.width += in_ems(places[i].x_advance);
  }
  // Glyph 0 stands for a missing letter. A font of bitmaps has glyphs without outlines.
  for (const hb_glyph_info_t& glyph : std::span(glyphs, count)) {
    if (glyph.codepoint == 0 || (is_visible(text[glyph.cluster]) && !is_inked[glyph.cluster])) {
      shaped.end = std::min<std::size_t>(shaped.end, glyph.cluster);
    }
  }
  if (shaped.end == run.end) return shaped;
  run.end = shaped.end;
  return shape(text, run);
}

}  // namespace ferrule::vision
