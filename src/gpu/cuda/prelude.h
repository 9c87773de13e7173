// The dialect of gpu/kernels/README.md, in CUDA C++. A kernel follows it inside `namespace
// dialect`, with ENTRY defined as its variant's name. NVRTC has no headers, so this includes none.
#pragma once

#define FUNCTION __device__ __forceinline__
#define INOUT(type) type&
#define SHARED(type, name, count) __shared__ __align__(16) type name[count];
#define LARGE_SHARED(type, name, count)          \
  extern __shared__ __align__(1024) type name[]; \
  extern "C" __constant__ int dynamic_shared_bytes = sizeof(type) * (count);
#define BARRIER() __syncthreads()

#define THREAD int(threadIdx.x)
#define GROUP_X int(blockIdx.x)
#define GROUP_Y int(blockIdx.y)
#define GROUP_Z int(blockIdx.z)
#define GROUPS_X int(gridDim.x)

#define BEGIN_KERNEL(Type)                     \
  using KernelArguments = ArgumentsWith<Type>; \
  struct KernelBody {                          \
    const KernelArguments& arguments_;         \
    const Type& p;
#define INPUT(slot, name) static constexpr InputSlot name{slot};
#define OUTPUT(slot, name) static constexpr OutputSlot name{slot};
#define MAIN FUNCTION void run_thread()

// A grid constant is read where it lies, even by a computed index. Any other argument would be
// copied to each thread's local memory.
#define END_KERNEL                                                    \
  }                                                                   \
  ;                                                                   \
  extern "C" __global__ void __launch_bounds__(THREADS, LEAST_GROUPS) \
      ENTRY(const __grid_constant__ KernelArguments arguments) {      \
    if (!AWAITS_ITSELF) AWAIT_INPUTS();                               \
    KernelBody{arguments, arguments.parameters}.run_thread();         \
  }

// A kernel may define these again.
#define LEAST_GROUPS 0
#define AWAITS_ITSELF false

#define ADDRESS(b) (arguments_.origins[b.index])
#define SLOT(b) b.index
#define LOAD_AS(Type, b, i, width) \
  load_element(decltype(b){}, element_at<Type>(ADDRESS(b), b.index, int64(i) * width))
#define STORE_AS(Type, b, i, width, v) \
  store_element(decltype(b){}, element_at<Type>(ADDRESS(b), b.index, int64(i) * width), Type(v))

#define LOAD(b, i) LOAD_AS(float, b, i, 4)
#define LOAD4(b, i) LOAD_AS(vec4, b, i, 4)
#define LOAD_WORD(b, i) LOAD_AS(uint, b, i, 4)
#define LOAD_WORD4(b, i) LOAD_AS(uvec4, b, i, 4)
#define LOAD_WORD2(b, i) LOAD_AS(uvec2, b, i, 4)
#define LOAD_SHORT(b, i) uint(LOAD_AS(Short, b, i, 2))
#define LOAD_BYTE(b, i) uint(LOAD_AS(Byte, b, i, 1))
#define STORE(b, i, v) STORE_AS(float, b, i, 4, v)
#define STORE4(b, i, v) STORE_AS(vec4, b, i, 4, v)
#define STORE_WORD(b, i, v) STORE_AS(uint, b, i, 4, v)
#define STORE_WORD4(b, i, v) STORE_AS(uvec4, b, i, 4, v)
#define STORE_WORD2(b, i, v) STORE_AS(uvec2, b, i, 4, v)
#define STORE_SHORT(b, i, v) STORE_AS(Short, b, i, 2, v)
#define STORE_BYTE(b, i, v) STORE_AS(Byte, b, i, 1, v)

namespace dialect {

using Byte = unsigned char;
using Short = unsigned short;
using uint = unsigned int;
using int64 = long long;

struct alignas(8) vec2 {
  float x, y;

  vec2() = default;
  FUNCTION explicit vec2(float all) : x(all), y(all) {}
  FUNCTION vec2(float x, float y) : x(x), y(y) {}
  FUNCTION float& operator[](int i) { return i == 0 ? x : y; }
  FUNCTION float operator[](int i) const { return i == 0 ? x : y; }
};

struct alignas(8) uvec2 {
  uint x, y;

  uvec2() = default;
  FUNCTION uvec2(uint x, uint y) : x(x), y(y) {}
};

template <class T>
struct alignas(16) Four {
  T x, y, z, w;

  Four() = default;
  FUNCTION explicit Four(T all) : x(all), y(all), z(all), w(all) {}
  FUNCTION Four(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
  FUNCTION T& operator[](int i) { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
  FUNCTION T operator[](int i) const { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
};
using vec4 = Four<float>;
using uvec4 = Four<uint>;

#define MIXED_OPERATOR(Vector, op)                                               \
  FUNCTION Vector operator op(Vector a, float b) { return a op Vector(b); }      \
  FUNCTION Vector operator op(float a, Vector b) { return Vector(a) op b; }      \
  FUNCTION Vector& operator op## = (Vector & a, Vector b) { return a = a op b; } \
  FUNCTION Vector& operator op## = (Vector & a, float b) { return a = a op Vector(b); }
#define VECTOR_OPERATOR(op)                                                      \
  FUNCTION vec2 operator op(vec2 a, vec2 b) { return {a.x op b.x, a.y op b.y}; } \
  FUNCTION vec4 operator op(vec4 a, vec4 b) {                                    \
    return {a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w};                     \
  }                                                                              \
  MIXED_OPERATOR(vec2, op)                                                       \
  MIXED_OPERATOR(vec4, op)
VECTOR_OPERATOR(+)
VECTOR_OPERATOR(-)
VECTOR_OPERATOR(*)
VECTOR_OPERATOR(/)
#undef VECTOR_OPERATOR
#undef MIXED_OPERATOR

FUNCTION vec2 operator-(vec2 a) { return {-a.x, -a.y}; }
FUNCTION vec4 operator-(vec4 a) { return {-a.x, -a.y, -a.z, -a.w}; }

FUNCTION int abs(int x) { return x < 0 ? int(0u - uint(x)) : x; }
FUNCTION int min(int a, int b) { return a < b ? a : b; }
FUNCTION int max(int a, int b) { return a < b ? b : a; }
FUNCTION uint min(uint a, uint b) { return a < b ? a : b; }
FUNCTION uint max(uint a, uint b) { return a < b ? b : a; }
FUNCTION int64 min(int64 a, int64 b) { return a < b ? a : b; }
FUNCTION int64 max(int64 a, int64 b) { return a < b ? b : a; }
FUNCTION uint multiply_high(uint a, uint b) { return __umulhi(a, b); }

FUNCTION float abs(float x) { return fabsf(x); }
FUNCTION float min(float a, float b) { return fminf(a, b); }
FUNCTION float max(float a, float b) { return fmaxf(a, b); }
FUNCTION float floor(float x) { return floorf(x); }
FUNCTION float ceil(float x) { return ceilf(x); }
FUNCTION float roundEven(float x) { return rintf(x); }
FUNCTION float sqrt(float x) { return sqrtf(x); }
FUNCTION float inversesqrt(float x) { return rsqrtf(x); }
FUNCTION float exp(float x) { return expf(x); }
FUNCTION float exp2(float x) { return exp2f(x); }
FUNCTION float log(float x) { return logf(x); }
FUNCTION float pow(float x, float y) { return powf(x, y); }
FUNCTION float sin(float x) { return sinf(x); }
FUNCTION float cos(float x) { return cosf(x); }
FUNCTION float fma(float a, float b, float c) { return fmaf(a, b, c); }
FUNCTION uint floatBitsToUint(float x) { return __float_as_uint(x); }
FUNCTION float uintBitsToFloat(uint bits) { return __uint_as_float(bits); }

FUNCTION vec4 min(vec4 a, vec4 b) {
  return {min(a.x, b.x), min(a.y, b.y), min(a.z, b.z), min(a.w, b.w)};
}
FUNCTION vec4 max(vec4 a, vec4 b) {
  return {max(a.x, b.x), max(a.y, b.y), max(a.z, b.z), max(a.w, b.w)};
}
FUNCTION vec4 fma(vec4 a, vec4 b, vec4 c) {
  return {fma(a.x, b.x, c.x), fma(a.y, b.y, c.y), fma(a.z, b.z, c.z), fma(a.w, b.w, c.w)};
}
FUNCTION float dot(vec4 a, vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, a.x * b.x)));
}

/// A kernel's one argument. `Launch` in recording.cc is the host's side of it.
template <class Parameters>
struct ArgumentsWith {
  char* origins[8];
  Parameters parameters;
};

struct InputSlot {
  int index;
};
struct OutputSlot {
  int index;
};

template <class T>
FUNCTION T load_element(OutputSlot, const T* from) {
  return *from;
}
template <class T>
FUNCTION void store_element(OutputSlot, T* to, T value) {
  *to = value;
}

// What only a card can do. The tests, which also compile kernels for the host, bring their own.
#ifdef __CUDA_ARCH__
#define DIALECT_CUDA 1
#define FERRULE_SM (__CUDA_ARCH__ / 10)
#define UNROLL _Pragma("unroll")

template <class T>
FUNCTION T* element_at(char* origin, int /*slot*/, int64 bytes) {
  return reinterpret_cast<T*>(origin + bytes);
}

FUNCTION float shfl_xor(float x, int lanes) { return __shfl_xor_sync(0xFFFFFFFFu, x, lanes); }

#if FERRULE_SM >= 90
// A launch may start while the one before it runs. This waits for that one's end, and lets the next
// start.
#define AWAIT_INPUTS() \
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory")

// A load through the read-only cache could be moved ahead of that wait.
template <class T>
FUNCTION T load_element(InputSlot, const T* from) {
  return *from;
}
#else
#define AWAIT_INPUTS()

// Loads through the read-only cache need not wait for the stores before them.
template <class T>
FUNCTION T load_element(InputSlot, const T* from) {
  return __ldg(from);
}
FUNCTION vec4 load_element(InputSlot, const vec4* from) {
  const float4 v = __ldg(reinterpret_cast<const float4*>(from));
  return {v.x, v.y, v.z, v.w};
}
FUNCTION uvec2 load_element(InputSlot, const uvec2* from) {
  const uint2 v = __ldg(reinterpret_cast<const uint2*>(from));
  return {v.x, v.y};
}
FUNCTION uvec4 load_element(InputSlot, const uvec4* from) {
  const uint4 v = __ldg(reinterpret_cast<const uint4*>(from));
  return {v.x, v.y, v.z, v.w};
}
#endif

FUNCTION uint packHalf2x16(vec2 v) {
  uint halves;
#if FERRULE_SM >= 80
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(halves) : "f"(v.x), "f"(v.y));
#else
  asm("{.reg .b16 x, y; cvt.rn.f16.f32 x, %1; cvt.rn.f16.f32 y, %2; mov.b32 %0, {x, y};}"
      : "=r"(halves)
      : "f"(v.x), "f"(v.y));
#endif
  return halves;
}

FUNCTION vec2 unpackHalf2x16(uint halves) {
  vec2 v;
  asm("{.reg .b16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y;}"
      : "=f"(v.x), "=f"(v.y)
      : "r"(halves));
  return v;
}
#endif

}  // namespace dialect
