#include "vision/candidates.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/errors.h"
#include "base/shape.h"
#include "vision/floats.h"
#include "vision/lanes.h"

namespace ferrule::vision {
namespace {

using Row = std::span<const float>;

/// The last two axes of an output, in float32.
class Rows {
 public:
  explicit Rows(const Tensor& output)
      : tensor_(as_float32(output)),
        values_(tensor_.data<float>()),
        width_(output.shape().back()) {}

  std::size_t count() const { return tensor_.shape()[1]; }
  Row operator[](std::size_t row) const { return values_.subspan(row * width_, width_); }

 private:
  Tensor tensor_;
  Row values_;
  std::size_t width_;
};

/// Rounding can take a score a little past its bounds.
constexpr float kLeastScore = -0.01F;
constexpr float kMostScore = 1.01F;

bool is_no_score(float value) { return value < kLeastScore || value > kMostScore; }

[[noreturn]] void refuse_score(float score) {
  unsupported("expected scores from 0 to 1, got {}: is the layout right? {}", score, kTaskHint);
}

/// Throws if the boxes are in another unit than their layout's.
void expect_unit(std::span<const Candidate> candidates, Layout layout, Size picture) {
  constexpr float kMostShare = 2;  // A box may reach past the edges.
  const auto are_within = [&](Size unit) {
    return std::ranges::all_of(candidates, [&](const Candidate& each) {
      return each.box.right <= kMostShare * static_cast<float>(unit.width) &&
             each.box.bottom <= kMostShare * static_cast<float>(unit.height);
    });
  };
  if (candidates.empty()) return;
  if ((layout == Layout::YoloV5 || layout == Layout::YoloV8) && are_within({1, 1})) {
    unsupported("expected boxes in pixels, got ones from 0 to 1: is the layout right?");
  }
  if (!is_yolo(layout) && layout != Layout::RtDetrOriginal && !are_within(picture)) {
    unsupported("expected boxes from 0 to 1, got larger ones: is the layout right? {}", kTaskHint);
  }
}

Box from_corners(Row row) { return {row[0], row[1], row[2], row[3]}; }

Box from_centre(Row row, Size scale = {1, 1}) {
  const auto width = static_cast<float>(scale.width);
  const auto height = static_cast<float>(scale.height);
  return {(row[0] - row[2] / 2) * width, (row[1] - row[3] / 2) * height,
          (row[0] + row[2] / 2) * width, (row[1] + row[3] / 2) * height};
}

/// The box with the first of the highest scores. NaN never wins.
Candidate with_best_class(const Box& box, Row scores) {
  Candidate best{box, -INFINITY};
  for (std::size_t label = 0; label < scores.size(); ++label) {
    if (scores[label] > best.score) best = {box, scores[label], static_cast<int>(label)};
  }
  return best;
}

/// Keeps the candidates that count.
struct Sieve {
  float min_score;
  std::vector<Candidate> kept = {};

  void add(const Candidate& candidate) {
    const auto [left, top, right, bottom] = candidate.box;
    if (candidate.score > min_score &&
        std::isfinite(candidate.score + left + top + right + bottom)) {
      kept.push_back(candidate);
    }
  }

  void add(const Box& box, float score, float label, std::size_t row = 0) {
    if (score > kMostScore) refuse_score(score);  // Rows that are left over may hold -1.
    if (!(score > min_score)) return;
    if (!(label >= 0 && label < 0x1p31F) || label != std::floor(label)) {
      unsupported("expected a class's index beside each score, got {}: is the layout right?",
                  label);
    }
    add({box, score, static_cast<int>(label), row});
  }
};

/// A box is a column here, so the scores are read a class at a time, up to the row `end`.
void read_yolov8(const Rows& rows, std::size_t end, Sieve& sieve) {
  constexpr std::size_t kStrip = 1024;  // Of boxes, whose best scores so far stay in the cache.
  std::array<float, kStrip> best{};
  std::array<float, kStrip> least{};
  std::array<int, kStrip> labels{};
  for (std::size_t first = 0; first < rows[0].size(); first += kStrip) {
    const std::size_t count = std::min(kStrip, rows[0].size() - first);
    best.fill(sieve.min_score);
    for (std::size_t row = 4; row < end; ++row) {
      const auto label = static_cast<int>(row - 4);
      in_lanes(count, [&, label, scores = &rows[row][first]](std::size_t i) {
        const float score = scores[i];
        const float leader = best[i];
        const float lowest = least[i];
        labels[i] ^= (labels[i] ^ label) & -static_cast<int>(score > leader);
        best[i] = std::max(leader, score);
        least[i] = std::min(lowest, score);
      });
    }
    expect_scores(std::span(best).first(count));
    expect_scores(std::span(least).first(count));
    for (std::size_t i = 0, box = first; i < count; ++i, ++box) {
      if (best[i] == sieve.min_score) continue;
      const std::array<float, 4> place = {rows[0][box], rows[1][box], rows[2][box], rows[3][box]};
      sieve.add({from_centre(place), best[i], labels[i], box});
    }
  }
}

void read_row(Layout layout, const Head& head, const Rows& rows, std::size_t index, Size picture,
              Sieve& sieve) {
  const Row row = rows[index].first(rows[index].size() - head.extras);
  if (layout == Layout::YoloV10) {
    sieve.add(head.task == Task::Obb ? from_centre(row) : from_corners(row), row[4], row[5], index);
  } else if (layout == Layout::RtDetrTop) {
    sieve.add(from_centre(row, picture), row[4], row[5]);
  } else if (layout == Layout::RtDetr) {
    expect_scores(row.subspan(4));
    sieve.add(with_best_class(from_centre(row, picture), row.subspan(4)));
  } else {
    expect_scores(row.subspan(4));
    const float objectness = row[4];
    if (!(objectness > sieve.min_score)) return;
    const Candidate best = with_best_class(from_centre(row), row.subspan(5));
    sieve.add({best.box, best.score * objectness, best.label, index});
  }
}

void read_classes(Row scores, Size picture, Sieve& sieve) {
  if (const auto wrong = std::ranges::find_if(scores, is_no_score); wrong != scores.end()) {
    unsupported(
        "expected the classes' probabilities, as ultralytics' models give, got {}. A model that "
        "gives logits takes its pictures in another way too",
        *wrong);
  }
  const Box whole = {0, 0, static_cast<float>(picture.width), static_cast<float>(picture.height)};
  for (std::size_t label = 0; label < scores.size(); ++label) {
    sieve.add({whole, scores[label], static_cast<int>(label)});
  }
}

/// A softmax over the classes and, last, "nothing".
void read_softmax(Row logits, const Box& box, Sieve& sieve) {
  Candidate best = with_best_class(box, logits.first(logits.size() - 1));
  float sum = 0;
  for (const float logit : logits) sum += std::exp(logit - best.score);
  best.score = 1 / sum;
  sieve.add(best);
}

/// A sigmoid for each class, so one box may be found as several.
void read_sigmoids(Row logits, const Box& box, Sieve& sieve) {
  for (std::size_t label = 0; label < logits.size(); ++label) {
    sieve.add({box, 1 / (1 + std::exp(-logits[label])), static_cast<int>(label)});
  }
}

void expect_shape(std::string_view name, const Tensor& output, const Shape& shape) {
  if (output.shape() == shape) return;
  unsupported("expected the output {} to be {}, got {}", name, to_string(shape), describe(output));
}

}  // namespace

std::vector<Candidate> read_candidates(Layout layout, std::span<const Tensor> outputs, Size picture,
                                       float min_score, const Head& head) {
  expect_layout(layout, {outputs.size(), outputs[0].shape(), head});
  const Rows rows(outputs[0]);
  const std::int64_t count = outputs[0].shape()[1];
  Sieve sieve{min_score};
  if (layout == Layout::YoloV8) {
    read_yolov8(rows, rows.count() - head.extras, sieve);
  } else if (layout == Layout::Classes) {
    read_classes(rows[0], picture, sieve);
  } else if (layout == Layout::RtDetrOriginal) {
    expect_shape("scores", outputs[1], {1, count});
    expect_shape("labels", outputs[2], {1, count});
    const Rows scores(outputs[1]);
    const Rows labels(outputs[2]);
    for (std::size_t i = 0; i < rows.count(); ++i) {
      sieve.add(from_corners(rows[i]), scores[0][i], labels[0][i]);
    }
  } else if (layout == Layout::HfDetr || layout == Layout::HfRtDetr) {
    expect_shape("pred_boxes", outputs[1], {1, count, 4});
    const Rows boxes(outputs[1]);
    const auto read = layout == Layout::HfDetr ? read_softmax : read_sigmoids;
    for (std::size_t i = 0; i < rows.count(); ++i) {
      read(rows[i], from_centre(boxes[i], picture), sieve);
    }
    // Its processor keeps as many as there are queries.
    sieve.kept = best_of(sieve.kept, rows.count());
  } else {
    for (std::size_t i = 0; i < rows.count(); ++i) {
      read_row(layout, head, rows, i, picture, sieve);
    }
  }
  expect_unit(sieve.kept, layout, picture);
  return std::move(sieve.kept);
}

std::vector<float> extras_of(const Candidate& candidate, Layout layout, const Tensor& output,
                             const Head& head) {
  const Rows rows(output);
  std::vector<float> extras(head.extras);
  for (std::size_t i = 0; i < extras.size(); ++i) {
    extras[i] = layout == Layout::YoloV8 ? rows[rows.count() - extras.size() + i][candidate.row]
                                         : rows[candidate.row].last(extras.size())[i];
  }
  return extras;
}

void expect_scores(std::span<const float> scores) {
  const auto wrong = std::ranges::find_if(scores, is_no_score);
  if (wrong != scores.end()) refuse_score(*wrong);
}

void expect_no_angles(const Tensor& output) {
  constexpr float kLikely = 0.25F;
  constexpr std::size_t kFewestBoxes = 64;
  expect_layout(Layout::YoloV8, {1, output.shape()});
  const Rows rows(output);
  const Row last = rows[rows.count() - 1];
  if (rows.count() < 6 || last.size() < kFewestBoxes) return;
  std::size_t won = 0;
  for (std::size_t i = 0; i < last.size(); ++i) {
    bool wins = last[i] > kLikely;
    for (std::size_t row = 4; wins && row + 1 < rows.count(); ++row) wins = last[i] > rows[row][i];
    won += wins ? 1 : 0;
  }
  if (won > last.size() / 2) {
    unsupported(
        "the last class wins {} of {} boxes, so it is rather the angle of a rotated box. Say "
        "which with the task option (--task): obb, or detect if it is a class",
        won, last.size());
  }
}

}  // namespace ferrule::vision
