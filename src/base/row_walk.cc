#include "base/row_walk.h"

#include <algorithm>

#include "base/errors.h"

namespace ferrule {

RowWalk::RowWalk(const std::vector<Strided>& operands, const AxisOrder& order) {
  if (operands.size() > kMaxOperands) fail(ErrorCode::Failed, "too many operands for one loop");
  const Strided& first = operands.front();
  for (std::size_t place = order.size(); place-- > 0;) {
    const std::size_t index = order[place];
    if (first.shape[index] == 1) continue;
    Axis axis{first.shape[index], {}};
    bool continues = !axes_.empty();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      axis.strides[i] = operands[i].strides[index];
      continues = continues && axis.strides[i] == axes_.back().strides[i] * axes_.back().size;
    }
    if (continues) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) {
    axes_.push_back({1, {}});
    axes_.back().strides.fill(1);
  }
  for (std::size_t i = 0; i < operands.size(); ++i) origins_[i] = operands[i].offset;
  for (std::size_t axis = 1; axis < axes_.size(); ++axis) rows_ *= axes_[axis].size;
  if (length() == 0) rows_ = 0;
}

RowWalk RowWalk::of_one(Offsets offsets) {
  RowWalk walk;
  walk.axes_.push_back({1, {}});
  walk.axes_.back().strides.fill(1);
  walk.origins_ = offsets;
  return walk;
}

RowWalk RowWalk::row_starts() const {
  RowWalk starts = *this;
  starts.axes_.erase(starts.axes_.begin());
  if (starts.axes_.empty()) starts.axes_.push_back({1, {}});
  starts.rows_ = rows_ / std::max<int64_t>(starts.length(), 1);
  return starts;
}

RowWalk::Position RowWalk::seek(int64_t row) const {
  Position position{origins_, {}};
  for (std::size_t axis = 1; axis < axes_.size() && row > 0; ++axis) {
    position.index[axis] = row % axes_[axis].size;
    row /= axes_[axis].size;
    for (std::size_t i = 0; i < kMaxOperands; ++i) {
      position.offsets[i] += position.index[axis] * axes_[axis].strides[i];
    }
  }
  return position;
}

void RowWalk::advance(Position& position) const {
  for (std::size_t axis = 1; axis < axes_.size(); ++axis) {
    const auto& [size, strides] = axes_[axis];
    for (std::size_t i = 0; i < kMaxOperands; ++i) position.offsets[i] += strides[i];
    if (++position.index[axis] < size) return;
    position.index[axis] = 0;
    for (std::size_t i = 0; i < kMaxOperands; ++i) position.offsets[i] -= strides[i] * size;
  }
}

}  // namespace ferrule
