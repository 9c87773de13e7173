#include "vision/boxes.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace ferrule::vision {
namespace {

float area(const Box& box) {
  return std::max(0.0F, box.right - box.left) * std::max(0.0F, box.bottom - box.top);
}

}  // namespace

float intersection_over_union(const Box& a, const Box& b) {
  const float shared = area({std::max(a.left, b.left), std::max(a.top, b.top),
                             std::min(a.right, b.right), std::min(a.bottom, b.bottom)});
  const float covered = area(a) + area(b) - shared;
  return covered > 0 ? shared / covered : 0;
}

std::vector<Candidate> suppress(std::vector<Candidate> candidates, float max_overlap,
                                std::size_t most) {
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  std::vector<Candidate> kept;
  for (const Candidate& candidate : candidates) {
    if (kept.size() == most) break;
    const auto covers = [&](const Candidate& better) {
      return better.label == candidate.label &&
             intersection_over_union(better.box, candidate.box) > max_overlap;
    };
    if (max_overlap >= 1 || std::ranges::none_of(kept, covers)) kept.push_back(candidate);
  }
  return kept;
}

}  // namespace ferrule::vision

std::array<ferrule::Point, 4> ferrule::RotatedBox::corners() const noexcept {
  const Point along = {width / 2 * std::cos(angle), width / 2 * std::sin(angle)};
  const Point across = {-height / 2 * std::sin(angle), height / 2 * std::cos(angle)};
  return {{{x + along.x + across.x, y + along.y + across.y},
           {x + along.x - across.x, y + along.y - across.y},
           {x - along.x - across.x, y - along.y - across.y},
           {x - along.x + across.x, y - along.y + across.y}}};
}
