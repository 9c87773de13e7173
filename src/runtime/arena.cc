#include "runtime/arena.h"

#include <algorithm>
#include <iterator>

#include "base/arithmetic.h"
#include "base/memory.h"

namespace ferrule::runtime {
namespace {

std::size_t padded(std::size_t bytes) {
  return round_up(std::max<int64_t>(static_cast<int64_t>(bytes), 1), kAlignment);
}

}  // namespace

std::size_t ArenaPlanner::add(std::size_t bytes) {
  bytes = padded(bytes);
  if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
    const auto [size, offset] = *fit;
    remove_gap(gaps_.find(offset));
    if (size > bytes) add_gap(offset + bytes, size - bytes);
    return offset;
  }
  std::size_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(std::prev(gaps_.end()));
  }
  size_ = checked_add(static_cast<int64_t>(offset), static_cast<int64_t>(bytes));
  return offset;
}

void ArenaPlanner::remove(std::size_t offset, std::size_t bytes) {
  std::size_t end = offset + padded(bytes);
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == offset) {
      offset = before->first;
      remove_gap(before);
    }
  }
  add_gap(offset, end - offset);
}

void ArenaPlanner::add_gap(std::size_t offset, std::size_t bytes) {
  gaps_.emplace(offset, bytes);
  by_size_.emplace(bytes, offset);
}

void ArenaPlanner::remove_gap(Gaps::iterator gap) {
  by_size_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace ferrule::runtime
