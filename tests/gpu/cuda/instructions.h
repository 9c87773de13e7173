// The instructions of gpu/kernels/product_ptx.inc and product_wgmma.inc, for the host. Which lane
// holds which element follows the sections on matrix fragments in NVIDIA's PTX manual, and knows
// nothing of how the kernels use them.
#pragma once

extern "C" char* getenv(const char* name) noexcept;

namespace dialect {

/// With this variable set, each lane gets its neighbour's columns.
inline const bool has_wrong_mma = getenv("CUDA_DOUBLE_WRONG_MMA") != nullptr;

/// One lane's registers of A and B.
struct Fragments {
  uint a[4];
  uint b[2];
};

/// An element of A or of B.
struct FragmentPlace {
  int row;
  int column;
};

/// D = A B + C, for A of 16 by kDepth and B of kDepth by 8. `in_a(group, in_group, i)` says where a
/// lane's element `i` of A belongs, `in_b` likewise, and `element(registers, i)` reads it.
template <int kDepth, class InA, class InB, class Element>
void multiply_in_warp(vec4& c, const Fragments& mine, InA in_a, InB in_b, Element element) {
  const auto lanes = emulator::gather(mine);
  const int group = emulator::lane() >> 2;
  const int in_group = (emulator::lane() % 4) ^ (has_wrong_mma ? 1 : 0);
  // A lane's sums lie in rows `group` and `group + 8`, and in two columns. It needs no others.
  float a[16][kDepth];
  float b[kDepth][8];
  for (int lane = 4 * group; lane < 4 * (group + 1); ++lane) {
    for (int i = 0; i < kDepth / 2; ++i) {
      const FragmentPlace place = in_a(lane >> 2, lane % 4, i);
      a[place.row][place.column] = element(lanes[lane].a, i);
    }
  }
  for (int lane = 8 * in_group; lane < 8 * (in_group + 1); ++lane) {
    for (int i = 0; i < kDepth / 4; ++i) {
      const FragmentPlace place = in_b(lane >> 2, lane % 4, i);
      b[place.row][place.column] = element(lanes[lane].b, i);
    }
  }
  for (int i = 0; i < 4; ++i) {
    const int row = i < 2 ? group : group + 8;
    const int column = (in_group * 2) + (i & 1);
    for (int k = 0; k < kDepth; ++k) c[i] += a[row][k] * b[k][column];
  }
}

/// Of registers that hold two each, the first in the low bits.
inline float half_element(const uint* registers, int i) {
  return unpackHalf2x16(registers[i / 2])[i % 2];
}

/// The instruction ignores the low 13 bits.
inline float tf32_element(const uint* registers, int i) {
  return uintBitsToFloat(registers[i] & 0xFFFFE000U);
}

inline void mma_16x8x16_f16(vec4& c, uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
  const auto in_a = [](int group, int in_group, int i) {
    return FragmentPlace{i < 2 || (4 <= i && i < 6) ? group : group + 8,
                         (in_group * 2) + (i & 1) + (i < 4 ? 0 : 8)};
  };
  const auto in_b = [](int group, int in_group, int i) {
    return FragmentPlace{(in_group * 2) + (i & 1) + (i < 2 ? 0 : 8), group};
  };
  multiply_in_warp<16>(c, {{a0, a1, a2, a3}, {b0, b1}}, in_a, in_b, half_element);
}

inline void mma_16x8x8_f16(vec4& c, uint a0, uint a1, uint b0) {
  const auto in_a = [](int group, int in_group, int i) {
    return FragmentPlace{i < 2 ? group : group + 8, (in_group * 2) + (i & 1)};
  };
  const auto in_b = [](int group, int in_group, int i) {
    return FragmentPlace{(in_group * 2) + i, group};
  };
  multiply_in_warp<8>(c, {{a0, a1, 0, 0}, {b0, 0}}, in_a, in_b, half_element);
}

inline void mma_16x8x8_tf32(vec4& c, uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
  const auto in_a = [](int group, int in_group, int i) {
    return FragmentPlace{i % 2 == 0 ? group : group + 8, i < 2 ? in_group : in_group + 4};
  };
  const auto in_b = [](int group, int in_group, int i) {
    return FragmentPlace{i == 0 ? in_group : in_group + 4, group};
  };
  multiply_in_warp<8>(c, {{a0, a1, a2, a3}, {b0, b1}}, in_a, in_b, tf32_element);
}

/// To the nearest, and a tie away from zero.
inline uint cvt_tf32(float x) {
  return x != x ? 0x7FFFE000U : (floatBitsToUint(x) + 0x1000U) & 0xFFFFE000U;
}

inline float shfl_xor(float x, int lanes) { return emulator::gather(x)[emulator::lane() ^ lanes]; }

inline uvec4 ldmatrix_x4(const uvec4* element) {
  const auto elements = emulator::gather(element);
  uvec4 words;
  for (int i = 0; i < 4; ++i) {
    words[i] = (*elements[(8 * i) + (emulator::lane() / 4)])[emulator::lane() % 4];
  }
  return words;
}

/// A thread's copies that it has not waited for. Their targets hold NaNs from the start of the copy
/// until the wait, so that a read which is too early or too late shows.
struct PendingCopies {
  struct Copy {
    void* to;
    const void* from;
    int bytes;
    int group;
  };

  static PendingCopies& mine() { return *static_cast<PendingCopies*>(emulator::thread_scratch()); }

  int committed;
  int count;
  Copy copies[128];
};

inline void cp_async_cg(void* to, const void* from, int bytes) {
  PendingCopies& pending = PendingCopies::mine();
  if ((reinterpret_cast<int64>(to) | reinterpret_cast<int64>(from)) % 16 != 0) {
    emulator::fault("cp.async needs addresses that are multiples of 16");
  } else if (pending.count == sizeof(pending.copies) / sizeof(pending.copies[0])) {
    emulator::fault("too many cp.async are pending");
  } else {
    __builtin_memset(to, 0xFF, 16);
    pending.copies[pending.count++] = {to, from, bytes, pending.committed};
  }
}

inline void cp_async_commit_group() { ++PendingCopies::mine().committed; }

template <int kPending>
void cp_async_wait_group() {
  PendingCopies& pending = PendingCopies::mine();
  int kept = 0;
  for (int i = 0; i < pending.count; ++i) {
    const PendingCopies::Copy copy = pending.copies[i];
    if (copy.group < pending.committed - kPending) {
      __builtin_memset(copy.to, 0, 16);
      if (copy.bytes > 0) __builtin_memcpy(copy.to, copy.from, copy.bytes);
    } else {
      pending.copies[kept++] = copy;
    }
  }
  pending.count = kept;
}

/// A thread's part of the `wgmma`s that it has not waited for. They read shared memory only at the
/// wait, so that a stage which is filled again too early shows.
struct PendingProducts {
  struct Product {
    vec4* sums;
    const uvec4* rows;
    const uvec4* columns;
    int column_count;
    int group;
  };

  static PendingProducts& mine() {
    return *reinterpret_cast<PendingProducts*>(&PendingCopies::mine() + 1);
  }

  int committed;
  int count;
  Product products[32];
};
static_assert(sizeof(PendingCopies) + sizeof(PendingProducts) <= emulator::kScratchBytes);

/// The 16 halves of a line. The swizzle exclusive-ors bits 7 to 9 of an address into bits 4 to 6.
inline void read_swizzled(const uvec4* start, int line, float* values) {
  for (int element = 0; element < 2; ++element) {
    const auto address = reinterpret_cast<int64>(start + (8 * line) + element);
    const auto* words = reinterpret_cast<const uint*>(address ^ ((address >> 3) & 0x70));
    for (int i = 0; i < 8; ++i) values[(8 * element) + i] = half_element(words, i);
  }
}

template <int kColumns>
void wgmma_f16(vec4* c, const uvec4* memory, int rows, int columns) {
  PendingProducts& pending = PendingProducts::mine();
  if (pending.count == sizeof(pending.products) / sizeof(pending.products[0])) {
    emulator::fault("too many wgmma are pending");
  }
  pending.products[pending.count++] = {c, memory + rows, memory + columns, kColumns,
                                       pending.committed};
}

inline void finish_product(const PendingProducts::Product& product) {
  const int row = (static_cast<int>(threadIdx.x) % 128 / 32 * 16) + (emulator::lane() / 4);
  const int in_group = (emulator::lane() % 4) ^ (has_wrong_mma ? 1 : 0);
  float a[2][16];
  for (int i = 0; i < 2; ++i) read_swizzled(product.rows, row + (8 * i), a[i]);
  for (int j = 0; j < product.column_count / 4; ++j) {
    float b[16];
    read_swizzled(product.columns, (j / 2 * 8) + (2 * in_group) + (j % 2), b);
    for (int i = 0; i < 2; ++i) {
      float& sum = product.sums[j / 2][(2 * i) + (j % 2)];
      for (int k = 0; k < 16; ++k) sum += a[i][k] * b[k];
    }
  }
}

template <int kPending>
void wgmma_wait_group() {
  PendingProducts& pending = PendingProducts::mine();
  int kept = 0;
  for (int i = 0; i < pending.count; ++i) {
    if (pending.products[i].group < pending.committed - kPending) {
      finish_product(pending.products[i]);
    } else {
      pending.products[kept++] = pending.products[i];
    }
  }
  pending.count = kept;
}

inline void wgmma_commit_group() { ++PendingProducts::mine().committed; }
inline int warp_group() { return THREAD / 128; }
inline void wgmma_fence() {}
inline void fence_proxy_async() {}
inline void pin(vec4& /*sums*/) {}

}  // namespace dialect
