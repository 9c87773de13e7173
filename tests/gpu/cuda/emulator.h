#pragma once

// Runs kernels that were compiled for the host, one block at a time and with a fiber for each
// thread. Every kernel includes this, so it includes nothing.
namespace emulator {

using Size = decltype(sizeof 0);
inline constexpr int kWarp = 32;
inline constexpr int kSlots = 8;
inline constexpr Size kMostExchanged = 64;
inline constexpr Size kScratchBytes = 4352;

struct Dimensions {
  unsigned x, y, z;
};

/// The allocation that an argument points into.
struct Bounds {
  const char* begin;
  const char* end;
};

struct Shared {
  void* start;
  Size bytes;
  const Shared* next;
};

struct Kernel {
  const char* name;
  int architecture;
  unsigned threads;
  Size argument_bytes;
  void (*run_thread)(const void* arguments);
  const Shared* const* shared;
  const Size* dynamic_shared_bytes;
};

/// Makes a kernel known to `find`, for good.
bool enlist(const Kernel& kernel);

/// The version for the newest architecture up to this one, or null.
const Kernel* find(const char* name, int architecture);

/// For one thread at a time.
void run(const Kernel& kernel, Dimensions grid, const void* arguments, const Bounds* bounds);

/// Reports what a kernel or a caller of the driver did wrong, and ends the process.
[[noreturn]] void fault(const char* what);

// The rest is for a kernel that is running.

struct Position {
  Dimensions thread, block, grid;
  const Bounds* bounds;
};
extern Position position;

inline int lane() { return static_cast<int>(position.thread.x % kWarp); }

void meet_block();

/// Waits for the warp, and then gives each lane's bytes, one after another.
const void* exchange(const void* mine, Size bytes);

/// `kScratchBytes` for this thread alone, which start as zeros.
void* thread_scratch();

template <class T>
struct Lanes {
  T values[kWarp];
  const T& operator[](int lane) const { return values[lane]; }
};

/// Every lane's value. All lanes of the warp must call it.
template <class T>
Lanes<T> gather(const T& mine) {
  static_assert(sizeof(T) <= kMostExchanged);
  return *static_cast<const Lanes<T>*>(exchange(&mine, sizeof(T)));
}

/// Faults unless the bytes are aligned to their number, and lie in this argument's allocation.
inline void check_access(int slot, const char* first, Size bytes) {
  const Bounds& bounds = position.bounds[slot];
  if (first < bounds.begin || first + bytes > bounds.end) fault("an access outside its allocation");
  if (reinterpret_cast<Size>(first) % bytes != 0) fault("a misaligned access");
}

}  // namespace emulator
