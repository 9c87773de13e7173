// Hopper's products of four warps, which run while their threads go on.
#ifdef UNFINISHED

// The instructions as they are. The tests have the same functions for the host.
#ifdef DIALECT_CUDA

FUNCTION void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
FUNCTION void wgmma_wait_group() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler may move no use of the sums ahead of this.
FUNCTION void pin(vec4& c) { asm volatile("" : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)); }

// Lines of 128 bytes with their swizzle, in blocks of eight that are 1,024 bytes apart.
FUNCTION int64 descriptor_of(const uvec4* memory, int element) {
  uint start = (uint(__cvta_generic_to_shared(memory)) >> 4) + uint(element);
  int64 descriptor;
  asm("mov.b64 %0, {%1, 0x40000040};" : "=l"(descriptor) : "r"(start));
  return descriptor;
}

// The same in all lanes, which the compiler then knows.
FUNCTION int warp_group() { return __shfl_sync(0xFFFFFFFFu, THREAD / 128, 0); }

#define ONE_SUM(i) "+f"(c[i].x), "+f"(c[i].y), "+f"(c[i].z), "+f"(c[i].w)
#define TWO_SUMS(i) ONE_SUM(i), ONE_SUM(i + 1)
#define EIGHT_SUMS(i) TWO_SUMS(i), TWO_SUMS(i + 2), TWO_SUMS(i + 4), TWO_SUMS(i + 6)

// Adds the products of 64 rows and kColumns columns, over a depth of 16. They start at these
// elements of the shared memory.
template <int kColumns>
FUNCTION void wgmma_f16(vec4* c, const uvec4* memory, int rows, int columns) {
  int64 a = descriptor_of(memory, rows);
  int64 b = descriptor_of(memory, columns);
  if constexpr (kColumns == 16) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7},"
        " %8, %9, 1, 1, 1, 0, 0;"
        : TWO_SUMS(0)
        : "l"(a), "l"(b));
  } else if constexpr (kColumns == 32) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15},"
        " %16, %17, 1, 1, 1, 0, 0;"
        : TWO_SUMS(0), TWO_SUMS(2)
        : "l"(a), "l"(b));
  } else if constexpr (kColumns == 64) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,"
        "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31},"
        " %32, %33, 1, 1, 1, 0, 0;"
        : EIGHT_SUMS(0)
        : "l"(a), "l"(b));
  } else {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,"
        "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,"
        "%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,"
        "%60,%61,%62,%63},"
        " %64, %65, 1, 1, 1, 0, 0;"
        : EIGHT_SUMS(0), EIGHT_SUMS(8)
        : "l"(a), "l"(b));
  }
}
#endif

// The same for any multiple of 16 columns.
template <int kColumns>
FUNCTION void wgmma_lines(vec4* c, const uvec4* memory, int rows, int columns) {
  const int kFirst = kColumns >= 128 ? 128 : (kColumns >= 64 ? 64 : (kColumns >= 32 ? 32 : 16));
  wgmma_f16<kFirst>(c, memory, rows, columns);
  if constexpr (kColumns > kFirst) {
    wgmma_lines<kColumns - kFirst>(c + kFirst / 8, memory, rows, columns + kFirst * 8);
  }
}
#endif
