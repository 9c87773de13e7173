#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/simd/routines.h"
#include "cpu/thread_pool.h"
#include "runtime/device.h"

namespace ferrule::cpu {

/// Part `index` of `total` things cut into `parts` nearly equal stretches.
struct Stretch {
  Stretch(int64_t total, int64_t parts, int64_t index)
      : begin((index * (total / parts)) + std::min(index, total % parts)),
        size((total / parts) + (index < total % parts ? 1 : 0)) {}

  int64_t end() const { return begin + size; }

  int64_t begin;
  int64_t size;
};

/// The threads and the scratch memory of one run, or of one load.
///
/// A kernel may cut its work by `threads()`, but must compute each element the same way however it
/// is cut. The bodies of loops must neither throw nor allocate.
class Stream final : public runtime::Stream {
 public:
  Stream(const simd::Routines& simd, ThreadPool& pool, int threads, runtime::MemoryBudget& budget)
      : simd(simd), team_(pool, threads), scratch_(budget), shared_(budget), staged_(budget) {}

  void begin() override;
  void end() noexcept override;
  Workers workers() override;

  int threads() const { return team_.threads(); }

  /// Into how many tasks to cut `work`, in units of about one element loaded and stored.
  int64_t tasks_for(int64_t work) const;

  /// Calls `body(index, scratch)` for each index below `count`. Each thread has its own `scratch`
  /// of so many floats.
  template <class Body>
  void for_each(int64_t count, int64_t scratch_floats, const Body& body) {
    const int threads = static_cast<int>(std::clamp<int64_t>(count, 1, team_.threads()));
    const int64_t stride = round_up(scratch_floats, 32);
    float* scratch = stride > 0 ? reserve(checked_multiply(stride, threads)) : nullptr;
    const auto call = [&](int64_t index, int thread) { body(index, scratch + (thread * stride)); };
    team_.loop(count, threads,
               {[](const void* closure, int64_t index, int thread) noexcept {
                  (*static_cast<const decltype(call)*>(closure))(index, thread);
                },
                &call});
  }

  /// Calls `body(begin, end)` for stretches that cover `count` items of so much work each.
  template <class Body>
  void for_stretches(int64_t count, int64_t work_each, const Body& body) {
    const int64_t tasks = std::min(count, tasks_for(count * work_each));
    for_each(tasks, 0, [&](int64_t task, float* /*scratch*/) {
      const Stretch stretch(count, tasks, task);
      body(stretch.begin, stretch.end());
    });
  }

  /// Memory that all threads see, and that lasts from one loop of a kernel to the next.
  float* shared_scratch(int64_t floats);

  /// More such memory, for a kernel's own copy of an input.
  float* staging(int64_t floats);

  const simd::Routines& simd;

 private:
  float* reserve(int64_t floats);

  Team team_;
  runtime::Workspace scratch_;
  runtime::Workspace shared_;
  runtime::Workspace staged_;
};

}  // namespace ferrule::cpu
