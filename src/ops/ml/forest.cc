#include "ops/ml/forest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <utility>

#include "base/errors.h"

namespace ferrule::ops {
namespace {

/// How many walks go side by side: enough to hide the latency of a step, and no more than there
/// are registers for. Keys lie as [group of rows, column, row in the group].
constexpr int64_t kWalks = 8;
using Walks = std::array<std::uint32_t, kWalks>;

constexpr std::uint64_t kMissingLow = 0;
constexpr std::uint64_t kLeafThreshold = 0xFFFF'FFFF'0000'0000;
constexpr std::uint64_t kMissingHigh = kLeafThreshold - 1;

/// An integer that sorts as the number does, strictly between the two keys for NaN.
std::uint64_t sort_key(double number) {
  const auto bits = std::bit_cast<int64_t>(number + 0.0);
  return static_cast<std::uint64_t>(bits ^ ((bits >> 63) | INT64_MIN));
}

std::uint32_t narrow_index(std::size_t index) {
  if (index > INT32_MAX) unsupported("the trees have more than {} nodes or votes", INT32_MAX);
  return static_cast<std::uint32_t>(index);
}

/// Takes each walk to its leaf, and returns the leaves' first votes. Walk `i` reads the row
/// `i * kRowStep` of a group.
template <std::size_t kRowStep, class Slot, std::size_t... kWalk>
Walks descend(const Slot* slots, const std::uint64_t* keys, Walks at,
              std::index_sequence<kWalk...> /*walks*/) {
  const auto step = [&](std::uint32_t& index, std::size_t row) {
    const Slot& slot = slots[index];
    index = slot.low + (keys[slot.key + row] > slot.threshold ? 1 : 0);
  };
  do {
    (step(at[kWalk], kWalk * kRowStep), ...);
    (step(at[kWalk], kWalk * kRowStep), ...);
  } while ((slots[at[kWalk]].threshold & ...) < kLeafThreshold);
  return {static_cast<std::uint32_t>(slots[at[kWalk]].threshold)...};
}

}  // namespace

class Forest::Builder {
 public:
  Builder(const Trees& trees, Forest& forest)
      : trees_(trees), forest_(forest), made_(trees.nodes.size()), marks_(trees.nodes.size()) {}

  void build() {
    add_votes();
    // Every node, because a cycle may have cut off the true root.
    for (std::size_t node = 0; node < made_.size(); ++node) {
      if (marks_[node] == Mark::New) make_tree(node);
    }
    for (const std::size_t root : trees_.roots) forest_.roots_.push_back(place(made_[root]));
  }

 private:
  enum class Mark : std::uint8_t { New, Open, Made };

  /// The keys up to `last` that no earlier range has, and where they lead.
  struct Range {
    std::uint64_t last;
    Slot next;
  };

  /// Makes every node a leaf. The branches are made again later.
  void add_votes() {
    std::vector<Vote>& votes = forest_.votes_;
    votes.push_back({0, narrow_index(forest_.targets_), true});
    std::ranges::fill(made_, Slot{kLeafThreshold});
    std::vector<Trees::Vote> listed = trees_.votes;
    std::ranges::stable_sort(listed, {}, &Trees::Vote::leaf);
    const bool sums =
        forest_.aggregate_ == Aggregate::Sum || forest_.aggregate_ == Aggregate::Average;
    for (const auto& [leaf, target, weight] : listed) {
      if (target < 0 || target >= forest_.targets_) {
        invalid("a leaf votes for class or target {}, and there are {}", target, forest_.targets_);
      }
      if (sums && weight == 0) continue;
      if (made_[leaf].threshold == kLeafThreshold) {
        made_[leaf].threshold += narrow_index(votes.size());
      } else {
        votes.back().is_last = false;
      }
      votes.push_back({weight, static_cast<std::uint32_t>(target), true});
    }
  }

  /// Children first, so that each subtree lies together.
  void make_tree(std::size_t root) {
    for (std::vector<std::size_t> stack{root}; !stack.empty();) {
      const std::size_t index = stack.back();
      const Trees::Node& node = trees_.nodes[index];
      if (marks_[index] == Mark::New && node.mode != Trees::Mode::Leaf) {
        marks_[index] = Mark::Open;
        for (const std::size_t child : {node.if_false, node.if_true}) {
          if (marks_[child] == Mark::Open)
            invalid("the trees have a cycle through the node at index {}", child);
          stack.push_back(child);
        }
        continue;
      }
      if (marks_[index] == Mark::Open) made_[index] = make_branch(node);
      marks_[index] = Mark::Made;
      stack.pop_back();
    }
  }

  Slot make_branch(const Trees::Node& node) {
    using enum Trees::Mode;
    const Slot yes = made_[node.if_true];
    const Slot no = made_[node.if_false];
    if (node.mode == Member) return make_membership(node, node.members, yes, no);
    if (node.mode == NotEqual) return make_membership(node, {&node.value, 1}, no, yes);
    if (node.mode == Equal || std::isnan(node.value))
      return make_membership(node, {&node.value, 1}, yes, no);
    const bool low_is_true = node.mode == LessOrEqual || node.mode == Less;
    const bool equal_is_low = node.mode == LessOrEqual || node.mode == Greater;
    return split(key_of(node.feature, node.missing_is_true == low_is_true),
                 sort_key(node.value) - (equal_is_low ? 0 : 1), low_is_true ? yes : no,
                 low_is_true ? no : yes);
  }

  /// A binary search among the members.
  Slot make_membership(const Trees::Node& node, std::span<const double> members, Slot inside,
                       Slot outside) {
    std::vector<std::uint64_t> keys;
    for (const double member : members) {
      if (!std::isnan(member)) keys.push_back(sort_key(member));
    }
    std::ranges::sort(keys);
    // NaN is unequal to everything.
    const bool missing_is_true = node.missing_is_true || node.mode == Trees::Mode::NotEqual;
    std::vector<Range> ranges{{kMissingLow, made_[missing_is_true ? node.if_true : node.if_false]}};
    for (const std::uint64_t key : keys) {
      if (key != ranges.back().last)
        ranges.insert(ranges.end(), {{key - 1, outside}, {key, inside}});
    }
    ranges.push_back({kMissingHigh, outside});
    const std::uint32_t key = key_of(node.feature, true);
    for (std::size_t width = 1; width < ranges.size(); width *= 2) {
      for (std::size_t i = 0; i + width < ranges.size(); i += 2 * width) {
        const Range& high = ranges[i + width];
        ranges[i] = {high.last, split(key, ranges[i].last, ranges[i].next, high.next)};
      }
    }
    return ranges[0].next;
  }

  Slot split(std::uint32_t key, std::uint64_t threshold, Slot low, Slot high) {
    const std::uint32_t index = place(low);
    place(high);
    return {threshold, key, index};
  }

  std::uint32_t place(Slot slot) {
    const std::uint32_t index = narrow_index(forest_.slots_.size());
    if (slot.threshold >= kLeafThreshold) slot.low = index;
    forest_.slots_.push_back(slot);
    return index;
  }

  std::uint32_t key_of(int64_t feature, bool missing_is_low) {
    if (feature < 0 || feature > INT32_MAX)
      invalid("a node tests feature {}, which is out of range", feature);
    forest_.features_ = std::max(forest_.features_, feature + 1);
    std::vector<Column>& columns = forest_.columns_;
    const auto [entry, is_new] = keys_.try_emplace((2 * feature) + (missing_is_low ? 1 : 0),
                                                   narrow_index(columns.size() * kWalks));
    if (is_new) columns.push_back({feature, missing_is_low ? kMissingLow : kMissingHigh});
    return entry->second;
  }

  const Trees& trees_;
  Forest& forest_;
  std::vector<Slot> made_;
  std::vector<Mark> marks_;
  std::unordered_map<int64_t, std::uint32_t> keys_;
};

Forest::Forest(const Trees& trees, int64_t targets, Aggregate aggregate)
    : targets_(targets), aggregate_(aggregate) {
  if (trees.roots.empty()) invalid("expected at least one tree, got none");
  Builder(trees, *this).build();
}

template <Aggregate kAggregate>
void Forest::collect(const std::uint64_t* keys, int64_t rows, double* totals) const {
  const auto count = [votes = votes_.data()](std::uint32_t first, double* row) {
    for (const Vote* vote = votes + first;; ++vote) {
      double& total = row[vote->target];
      if constexpr (kAggregate == Aggregate::Sum) total += vote->weight;
      if constexpr (kAggregate == Aggregate::Min) total = std::fmin(total, vote->weight);
      if constexpr (kAggregate == Aggregate::Max) total = std::fmax(total, vote->weight);
      if (vote->is_last) return;
    }
  };
  constexpr auto kEachWalk = std::make_index_sequence<kWalks>();
  const int64_t columns = std::ssize(columns_);
  const int64_t width = targets_ + 1;
  const int64_t grouped = rows - (rows % kWalks);
  Walks starts;

  // A tree stays in the cache while the groups of rows pass through it.
  for (std::size_t tree = 0; grouped > 0 && tree < roots_.size(); ++tree) {
    starts.fill(roots_[tree]);
    for (int64_t row = 0; row < grouped; row += kWalks) {
      const Walks leaves = descend<1>(slots_.data(), keys + (row * columns), starts, kEachWalk);
      for (int64_t i = 0; i < kWalks; ++i) count(leaves[i], totals + ((row + i) * width));
    }
  }

  // Each row that is left passes through groups of trees.
  for (int64_t tree = 0; grouped < rows && tree < std::ssize(roots_); tree += kWalks) {
    const int64_t trees = std::min(kWalks, std::ssize(roots_) - tree);
    for (int64_t i = 0; i < kWalks; ++i) starts[i] = roots_[tree + std::min(i, trees - 1)];
    for (int64_t row = grouped; row < rows; ++row) {
      const Walks leaves = descend<0>(slots_.data(), keys + (grouped * columns) + (row - grouped),
                                      starts, kEachWalk);
      for (int64_t i = 0; i < trees; ++i) count(leaves[i], totals + (row * width));
    }
  }
}

void Forest::score(std::span<const double> x, int64_t rows, std::span<double> scores) const {
  const int64_t features = std::ssize(x) / rows;
  const int64_t columns = std::ssize(columns_);
  // A leaf reads the first column, even if there is none.
  std::vector<std::uint64_t> keys((round_up(rows, kWalks) * columns) + kWalks);
  for (int64_t row = 0; row < rows; ++row) {
    std::uint64_t* row_keys = &keys[((row - (row % kWalks)) * columns) + (row % kWalks)];
    for (int64_t i = 0; i < columns; ++i) {
      const double value = x[(row * features) + columns_[i].feature];
      row_keys[i * kWalks] = std::isnan(value) ? columns_[i].missing : sort_key(value);
    }
  }

  const bool sums = aggregate_ == Aggregate::Sum || aggregate_ == Aggregate::Average;
  std::vector<double> totals(rows * (targets_ + 1),
                             sums ? 0 : std::numeric_limits<double>::quiet_NaN());
  if (sums) collect<Aggregate::Sum>(keys.data(), rows, totals.data());
  if (aggregate_ == Aggregate::Min) collect<Aggregate::Min>(keys.data(), rows, totals.data());
  if (aggregate_ == Aggregate::Max) collect<Aggregate::Max>(keys.data(), rows, totals.data());

  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t target = 0; target < targets_; ++target) {
      double total = totals[(row * (targets_ + 1)) + target];
      if (aggregate_ == Aggregate::Average) total /= static_cast<double>(roots_.size());
      scores[(row * targets_) + target] = !sums && std::isnan(total) ? 0 : total;
    }
  }
}

}  // namespace ferrule::ops
