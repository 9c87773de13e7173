#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace ferrule::runtime {

/// Lays out blocks in one piece of memory as they come and go, each in the smallest gap that fits.
/// It deals in offsets alone.
class ArenaPlanner {
 public:
  /// The block's offset, a multiple of kAlignment.
  std::size_t add(std::size_t bytes);
  void remove(std::size_t offset, std::size_t bytes);

  /// The memory that holds every block so far.
  std::size_t size() const { return size_; }

 private:
  using Gaps = std::map<std::size_t, std::size_t>;

  void add_gap(std::size_t offset, std::size_t bytes);
  void remove_gap(Gaps::iterator gap);

  Gaps gaps_;                                              // Sizes by offset.
  std::set<std::pair<std::size_t, std::size_t>> by_size_;  // Size, then offset.
  std::size_t size_ = 0;
};

}  // namespace ferrule::runtime
