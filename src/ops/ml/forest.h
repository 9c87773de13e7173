#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"

namespace ferrule::ops {

/// Decision trees as a file has them. Trees may share nodes.
struct Trees {
  /// The values of the first seven are those of TreeEnsemble's attribute.
  enum class Mode : std::uint8_t {
    LessOrEqual,
    Less,
    GreaterOrEqual,
    Greater,
    Equal,
    NotEqual,
    Member,
    Leaf
  };

  struct Node {
    Mode mode = Mode::Leaf;
    bool missing_is_true = false;
    int64_t feature = 0;
    double value = 0;
    std::vector<double> members = {};
    std::size_t if_true = 0;
    std::size_t if_false = 0;
  };

  struct Vote {
    std::size_t leaf;
    int64_t target;
    double weight;
  };

  /// The indices of nodes are in range. Nothing else has been checked.
  std::vector<Node> nodes;
  std::vector<std::size_t> roots;
  std::vector<Vote> votes;
};

/// The values are those of TreeEnsemble's attribute.
enum class Aggregate : std::uint8_t { Average, Sum, Min, Max };

/// Trees laid out for speed. Features and thresholds become integers that sort as they do, so
/// that every kind of test, with its rule for NaN, is made of `key > threshold`. A step down a tree
/// then has no branch, and several rows or trees take their steps side by side.
class Forest {
 public:
  /// Throws for a cycle, and for a feature or a target out of range.
  Forest(const Trees& trees, int64_t targets, Aggregate aggregate);

  /// How many features a row must have at least.
  int64_t features() const { return features_; }
  int64_t targets() const { return targets_; }

  /// Fills [rows, targets] from [rows, features]. A target without a vote is 0. Votes are taken in
  /// the order of the trees, so no row's result depends on the other rows.
  void score(std::span<const double> x, int64_t rows, std::span<double> scores) const;

 private:
  class Builder;

  /// The next slot is `low`, or the one after it if the key is above the threshold. A leaf leads
  /// to itself: its threshold is above every key, and has its first vote in the low bits.
  struct Slot {
    std::uint64_t threshold;
    std::uint32_t key;  ///< Where it lies among those of a group of rows.
    std::uint32_t low;
  };

  /// A feature as the trees read it, with NaN below or above every number.
  struct Column {
    int64_t feature;
    std::uint64_t missing;
  };

  /// A leaf's votes lie in a row. One that has none votes for a spare target.
  struct Vote {
    double weight;
    std::uint32_t target;
    bool is_last;
  };

  template <Aggregate kAggregate>
  void collect(const std::uint64_t* keys, int64_t rows, double* totals) const;

  int64_t features_ = 0;
  int64_t targets_;
  Aggregate aggregate_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> roots_;
  std::vector<Column> columns_;
  std::vector<Vote> votes_;
};

}  // namespace ferrule::ops
