// What a kernel that goes through a Walk starts with.
#include "gpu/kernels/common.inc"
#include "gpu/kernels/halves.inc"
#include "gpu/kernels/walk.params"

#ifndef THREADS
#define THREADS 256
#endif

// This thread's number among all those of `flat_groups`.
FUNCTION int flat_thread() { return flat_group() * THREADS + THREAD; }

struct Offsets {
  int at[kWalkOperands];
};

FUNCTION void advance(INOUT(Offsets) offsets, WalkAxis axis, int steps) {
  offsets.at[0] += steps * axis.strides[0];
  offsets.at[1] += steps * axis.strides[1];
  offsets.at[2] += steps * axis.strides[2];
  offsets.at[3] += steps * axis.strides[3];
  offsets.at[4] += steps * axis.strides[4];
}

// Takes the position along one axis out of `index`.
FUNCTION void peel(INOUT(Offsets) offsets, WalkAxis axis, INOUT(int) index) {
  int outer = quotient(index, axis.extent);
  advance(offsets, axis, index - outer * axis.extent.size);
  index = outer;
}

FUNCTION Offsets no_offsets() {
  Offsets offsets;
  offsets.at[0] = offsets.at[1] = offsets.at[2] = offsets.at[3] = offsets.at[4] = 0;
  return offsets;
}

// Where element `index` lies in each operand, counted from `offsets`. Written out, since some
// drivers count every turn of every loop against a limit.
FUNCTION Offsets locate_from(Offsets offsets, Walk walk, int index) {
  peel(offsets, walk.axes[0], index);
  if (walk.rank == 1) return offsets;
  peel(offsets, walk.axes[1], index);
  if (walk.rank == 2) return offsets;
  peel(offsets, walk.axes[2], index);
  if (walk.rank == 3) return offsets;
  peel(offsets, walk.axes[3], index);
  if (walk.rank == 4) return offsets;
  peel(offsets, walk.axes[4], index);
  advance(offsets, walk.axes[5], index);
  return offsets;
}

FUNCTION Offsets locate(Walk walk, int index) { return locate_from(no_offsets(), walk, index); }
