// Tensor cores, for CUDA alone. The kernel has defined HALVES: 1 for float16, and 0 for TF32.

// The instructions as they are. The tests have the same functions for the host.
#ifdef DIALECT_CUDA

#if FERRULE_SM >= 80
FUNCTION void mma_16x8x16_f16(vec4& c, uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

FUNCTION void mma_16x8x8_tf32(vec4& c, uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

FUNCTION uint cvt_tf32(float x) {
  uint rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

// Copies 16 bytes, of which those past `bytes` are zeros. Only this one goes through the L1 cache.
FUNCTION void cp_async_ca(void* to, const void* from, int bytes) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(uint(__cvta_generic_to_shared(to))),
      "l"(from), "r"(bytes)
      : "memory");
}

FUNCTION void cp_async_cg(void* to, const void* from, int bytes) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(uint(__cvta_generic_to_shared(to))),
      "l"(from), "r"(bytes)
      : "memory");
}

FUNCTION void cp_async_commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
FUNCTION void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
#else
FUNCTION void mma_16x8x8_f16(vec4& c, uint a0, uint a1, uint b0) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a0), "r"(a1), "r"(b0));
}
#endif

FUNCTION float shfl_xor(float x, int lanes) { return __shfl_xor_sync(0xFFFFFFFFu, x, lanes); }

#endif

// A warp multiplies 16 rows by 8 columns over a depth of 32. Lane `4 * g + t` brings eight factors
// each of rows `g` and `g + 8` and of column `g`. The order of a sum's terms is free, so these may
// be any eight, if they are the same in all three and depend on `t` alone: plain 16-byte loads then
// fetch them. The lane's sums are those of columns `2 * t` and `2 * t + 1`, for each of its rows.
const int kFactorWords = HALVES != 0 ? 4 : 8;

struct Factors {
  uint words[kFactorWords];
};

FUNCTION Factors factors_of(vec4 low, vec4 high) {
  Factors factors;
#if HALVES
  uvec4 halves = eight_halves(low, high);
  UNROLL for (int i = 0; i < 4; ++i) factors.words[i] = halves[i];
#else
  UNROLL for (int i = 0; i < 4; ++i) {
    factors.words[i] = cvt_tf32(low[i]);
    factors.words[i + 4] = cvt_tf32(high[i]);
  }
#endif
  return factors;
}

FUNCTION void multiply(INOUT(vec4) sums, Factors top, Factors bottom, Factors column) {
  UNROLL for (int i = 0; i < kFactorWords; i += 2) {
#if FERRULE_SM < 80
    mma_16x8x8_f16(sums, top.words[i], bottom.words[i], column.words[i]);
    mma_16x8x8_f16(sums, top.words[i + 1], bottom.words[i + 1], column.words[i + 1]);
#elif HALVES
    mma_16x8x16_f16(sums, top.words[i], bottom.words[i], top.words[i + 1], bottom.words[i + 1],
                    column.words[i], column.words[i + 1]);
#else
    mma_16x8x8_tf32(sums, top.words[i], bottom.words[i], top.words[i + 1], bottom.words[i + 1],
                    column.words[i], column.words[i + 1]);
#endif
  }
}

// Starts to copy four words of a buffer to shared memory, or zeros if they do not exist. Before
// compute capability 8.0 the copy is made at once.
#define START_COPY(to, b, at, exists, is_read_again)                                             \
  start_copy(to, element_at<uvec4>(ADDRESS(b), b.index, 4LL * ((exists) ? int(at) : 0)), exists, \
             is_read_again)

FUNCTION void start_copy(uvec4* to, const uvec4* from, bool exists, bool is_read_again) {
#if FERRULE_SM < 80
  *to = exists ? *from : uvec4(0u);
#else
  if (is_read_again) {
    cp_async_ca(to, from, exists ? 16 : 0);
  } else {
    cp_async_cg(to, from, exists ? 16 : 0);
  }
#endif
}

// Stages of a pipeline, whose first kStages - 1 steps only fetch. Copies that are made at once gain
// nothing by a third, and other groups can use the memory.
const int kStages = FERRULE_SM < 80 ? 2 : STAGES;

FUNCTION void end_fetch() {
#if FERRULE_SM >= 80
  cp_async_commit_group();
#endif
}

// Waits until the oldest fetch has arrived, and all threads have done with the stage before it.
FUNCTION void await_fetch() {
#if FERRULE_SM >= 80
  cp_async_wait_group<kStages - 2>();
#endif
  BARRIER();
}
