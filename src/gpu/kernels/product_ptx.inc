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

// Copies 16 bytes, of which those past `bytes` are zeros.
FUNCTION void cp_async_cg(void* to, const void* from, int bytes) {
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(uint(__cvta_generic_to_shared(to))),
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

// Four matrices of eight elements, whose addresses the lanes give in order. Lane `4 * g + t` gets
// word `t` of element `g` of each.
FUNCTION uvec4 ldmatrix_x4(const uvec4* element) {
  uvec4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(uint(__cvta_generic_to_shared(element)))
               : "memory");
  return words;
}

// Starts to bring a multiple of 16 bytes into the second cache. From compute capability 9.0.
FUNCTION void prefetch_bulk(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Lets `wgmma` see what this thread has written to shared memory.
FUNCTION void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
#endif

// A warp adds the products of 16 rows and 8 columns, over 32 bytes of the depth.
FUNCTION void mma(INOUT(vec4) sums, uvec4 rows, uint first, uint second) {
#if FERRULE_SM < 80
  mma_16x8x8_f16(sums, rows.x, rows.y, first);
  mma_16x8x8_f16(sums, rows.z, rows.w, second);
#elif HALVES
  mma_16x8x16_f16(sums, rows.x, rows.y, rows.z, rows.w, first, second);
#else
  mma_16x8x8_tf32(sums, rows.x, rows.y, rows.z, rows.w, first, second);
#endif
}

// The 16 bytes from element `at` of a buffer, for a copy that reads them only if they exist.
#ifdef DIALECT_CUDA
#define SOURCE(b, at, size, exists) element_at<uvec4>(ADDRESS(b), b.index, int64(size) * int(at))
#else
#define SOURCE(b, at, size, exists) \
  ((exists) ? element_at<uvec4>(ADDRESS(b), b.index, int64(size) * int(at)) : nullptr)
#endif

// Starts to copy them to shared memory, or else zeros. Before compute capability 8.0 the copy is
// made at once.
FUNCTION void start_copy(uvec4* to, const uvec4* from, bool exists) {
#if FERRULE_SM < 80
  *to = exists ? *from : uvec4(0u);
#else
  cp_async_cg(to, from, exists ? 16 : 0);
#endif
}

// Without copies that run by themselves, a third stage gains nothing.
const int kStages = FERRULE_SM < 80 ? 2 : STAGES;

FUNCTION void end_fetch() {
#if FERRULE_SM >= 80
  cp_async_commit_group();
#endif
}

// Waits until the oldest of kFetches has arrived. Other threads see it after a barrier.
template <int kFetches>
FUNCTION void await_fetch() {
#if FERRULE_SM >= 80
  cp_async_wait_group<kFetches - 1>();
#endif
#ifdef UNFINISHED
  fence_proxy_async();
#endif
}
