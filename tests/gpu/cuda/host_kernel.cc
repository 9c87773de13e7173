// One variant of a kernel, compiled for the emulator. It has the same prelude as on a card, over
// stand-ins for what CUDA has built in. The build defines KERNEL_FILE, ENTRY_NAME and FERRULE_SM.
#include "gpu/cuda/emulator.h"

#define FERRULE_EMULATED 1
#define DIALECT_HOST 1
#define UNROLL
#define AWAIT_INPUTS()

#define __device__
#define __forceinline__ inline
#define __syncthreads emulator::meet_block
#define threadIdx emulator::position.thread
#define blockIdx emulator::position.block
#define gridDim emulator::position.grid

#define __umulhi(a, b) static_cast<unsigned>((1ULL * (a) * (b)) >> 32)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define fabsf __builtin_fabsf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define floorf __builtin_floorf
#define ceilf __builtin_ceilf
#define rintf __builtin_rintf
#define sqrtf __builtin_sqrtf
#define rsqrtf(x) (1.0f / __builtin_sqrtf(x))
#define expf __builtin_expf
#define exp2f __builtin_exp2f
#define logf __builtin_logf
#define powf __builtin_powf
#define sinf __builtin_sinf
#define cosf __builtin_cosf
#define fmaf(a, b, c) static_cast<float>((1.0 * (a) * (b)) + (c))

// Variants define the same names differently, and are linked together.
namespace {

#include "gpu/cuda/prelude.h"

namespace dialect {

template <class T>
T* element_at(char* origin, int slot, int64 bytes) {
  emulator::check_access(slot, origin + bytes, sizeof(T));
  return reinterpret_cast<T*>(origin + bytes);
}

template <class T>
T load_element(InputSlot, const T* from) {
  return *from;
}

struct Halves {
  _Float16 x, y;
};

uint packHalf2x16(vec2 v) { return __builtin_bit_cast(uint, Halves{_Float16(v.x), _Float16(v.y)}); }

vec2 unpackHalf2x16(uint bits) {
  const auto halves = __builtin_bit_cast(Halves, bits);
  return {float(halves.x), float(halves.y)};
}

const emulator::Shared* shared_arrays = nullptr;

struct SharedArray : emulator::Shared {
  SharedArray(void* start, emulator::Size bytes) : Shared{start, bytes, shared_arrays} {
    shared_arrays = this;
  }
};

#undef SHARED
#define SHARED(type, name, count) \
  alignas(16) type name[count];   \
  const SharedArray name##_is_shared(name, sizeof name);

emulator::Size dynamic_shared_bytes = 0;

#undef LARGE_SHARED
#define LARGE_SHARED(type, name, count) \
  alignas(1024) type name[count];       \
  const SharedArray name##_is_shared(name, dynamic_shared_bytes = sizeof name);

#undef END_KERNEL
#define END_KERNEL \
  }                \
  ;

}  // namespace dialect

#if __has_include("gpu/cuda/instructions.h")
#include "gpu/cuda/instructions.h"
#endif

namespace dialect {

#include KERNEL_FILE

void run_emulated_thread(const void* bytes) {
  const auto& arguments = *static_cast<const KernelArguments*>(bytes);
  KernelBody{arguments, arguments.parameters}.run_thread();
}

const bool is_enlisted =
    emulator::enlist({ENTRY_NAME, FERRULE_SM, THREADS, sizeof(KernelArguments), run_emulated_thread,
                      &shared_arrays, &dynamic_shared_bytes});

}  // namespace dialect
}  // namespace
