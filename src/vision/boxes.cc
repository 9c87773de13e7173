#include "vision/boxes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace ferrule::vision {
namespace {

float area(const Box& box) {
  return std::max(0.0F, box.right - box.left) * std::max(0.0F, box.bottom - box.top);
}

/// The normal distribution that has the mean and the covariance of a box's points.
struct Gaussian {
  explicit Gaussian(const RotatedBox& box) : x(box.x), y(box.y) {
    const double along = 1.0 * box.width * box.width / 12;
    const double across = 1.0 * box.height * box.height / 12;
    const double cos = std::cos(box.angle);
    const double sin = std::sin(box.angle);
    xx = along * cos * cos + across * sin * sin;
    yy = along * sin * sin + across * cos * cos;
    xy = (along - across) * cos * sin;
    spread = std::sqrt(along * across);
  }

  float overlap(const Gaussian& other) const {
    constexpr double kTiny = 1e-7;  // For boxes without an area.
    constexpr double kFar = 17;     // The overlap is then less than a float's rounding of 1.
    const double dx = x - other.x;
    const double dy = y - other.y;
    const double a = xx + other.xx;
    const double b = yy + other.yy;
    const double c = xy + other.xy;
    const double determinant = a * b - c * c + kTiny;
    const double apart = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / 4;
    if (apart > kFar * determinant) return 0;
    const double bhattacharyya =
        apart / determinant + std::log(determinant / (4 * spread * other.spread + kTiny)) / 2;
    return static_cast<float>(1 - std::sqrt(1 - std::exp(-std::max(bhattacharyya, 0.0))));
  }

  double x, y, xx, yy, xy;
  double spread;  ///< The root of the covariance's determinant.
};

/// Offers `keeps` the candidates from the best on, until it has kept `most`. The rest, which may be
/// thousands, are never sorted.
template <class Keeps>
std::vector<Candidate> best_kept(const std::vector<Candidate>& candidates, std::size_t most,
                                 Keeps keeps) {
  std::vector<std::pair<float, std::ptrdiff_t>> heap;
  heap.reserve(candidates.size());
  for (const Candidate& each : candidates) heap.emplace_back(each.score, -std::ssize(heap));
  std::ranges::make_heap(heap);
  std::vector<Candidate> kept;
  for (; !heap.empty() && kept.size() < most; heap.pop_back()) {
    std::ranges::pop_heap(heap);
    const Candidate& candidate = candidates[-heap.back().second];
    if (keeps(candidate)) kept.push_back(candidate);
  }
  return kept;
}

}  // namespace

float intersection_over_union(const Box& a, const Box& b) {
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  if (std::min(width, height) <= 0) return 0;  // As most pairs are.
  const float shared = width * height;
  const float covered = area(a) + area(b) - shared;
  return covered > 0 ? shared / covered : 0;
}

float probabilistic_overlap(const RotatedBox& a, const RotatedBox& b) {
  return Gaussian(a).overlap(Gaussian(b));
}

RotatedBox turned(const Box& box, float angle) {
  return {(box.left + box.right) / 2, (box.top + box.bottom) / 2, box.right - box.left,
          box.bottom - box.top, angle};
}

Box upright_round(const RotatedBox& box) {
  const auto [a, b, c, d] = box.corners();
  const auto [left, right] = std::minmax({a.x, b.x, c.x, d.x});
  const auto [top, bottom] = std::minmax({a.y, b.y, c.y, d.y});
  return {left, top, right, bottom};
}

std::vector<Candidate> best_of(const std::vector<Candidate>& candidates, std::size_t most) {
  return best_kept(candidates, most, [](const Candidate&) { return true; });
}

std::vector<Candidate> suppress(const std::vector<Candidate>& candidates, float max_overlap,
                                std::size_t most) {
  if (max_overlap >= 1) return best_of(candidates, most);
  std::map<int, std::vector<Box>> kept;
  return best_kept(candidates, most, [&](const Candidate& candidate) {
    std::vector<Box>& rivals = kept[candidate.label];
    const auto covers = [&](const Box& better) {
      return intersection_over_union(better, candidate.box) > max_overlap;
    };
    if (std::ranges::any_of(rivals, covers)) return false;
    rivals.push_back(candidate.box);
    return true;
  });
}

std::vector<Candidate> suppress_rotated(const std::vector<Candidate>& candidates,
                                        std::span<const float> angles, float max_overlap,
                                        std::size_t most) {
  std::map<int, std::vector<Gaussian>> seen;
  return best_kept(candidates, most, [&](const Candidate& candidate) {
    std::vector<Gaussian>& rivals = seen[candidate.label];
    const Gaussian own(turned(candidate.box, angles[candidate.row]));
    const bool is_kept = std::ranges::none_of(
        rivals, [&](const Gaussian& better) { return better.overlap(own) > max_overlap; });
    rivals.push_back(own);
    return is_kept;
  });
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
