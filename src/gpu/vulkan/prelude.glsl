// The kernels' dialect in GLSL. kernels/README.md describes it. The build defines NEEDS_word for
// each feature that a variant names.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_spirv_intrinsics : require

#ifdef NEEDS_int64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define int64 int64_t
#endif

#ifdef NEEDS_cooperative_matrix
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

// These are gpu::vulkan::MatrixShape, and are set when the pipeline is made.
layout(constant_id = 0) const int kMatrixM = 16;
layout(constant_id = 1) const int kMatrixN = 16;
layout(constant_id = 2) const int kMatrixK = 16;
#endif

// SignedZeroInfNanPreserve, for 32 bits. Without it, a driver may assume that all floats are finite.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#define DIALECT_GLSL

#define SHARED(type, name, count) shared type name[count];

// This block is gpu::vulkan::Block. Each slot's origin is in bytes from the start of its binding.
#define BEGIN_KERNEL(Type)                      \
  layout(local_size_x = THREADS) in;            \
  layout(std430, binding = 8) uniform Block {   \
    int slot_origins[8];                        \
    Type p;                                     \
  };
#define END_KERNEL

// A buffer is seen as words, and as vectors of two and of four.
#define BUFFER(slot, name, access)                                                     \
  const int name##_slot = slot;                                                        \
  layout(std430, binding = slot) access buffer name##_Words { uint name##_words[]; };  \
  layout(std430, binding = slot) access buffer name##_Pairs { uvec2 name##_pairs[]; }; \
  layout(std430, binding = slot) access buffer name##_Quads { uvec4 name##_quads[]; }; \
  uint name##_load_bits(int byte, int bits) {                                          \
    int at = slot_origins[slot] + byte;                                                \
    return bitfieldExtract(name##_words[at >> 2], (at & 3) * 8, bits);                 \
  }

#define INPUT(slot, name) BUFFER(slot, name, readonly)

// Other threads may be storing the other bytes of the same word.
#define OUTPUT(slot, name)                                       \
  BUFFER(slot, name, )                                           \
  void name##_store_bits(int byte, uint mask, uint value) {      \
    int at = slot_origins[slot] + byte;                          \
    atomicAnd(name##_words[at >> 2], ~(mask << ((at & 3) * 8))); \
    atomicOr(name##_words[at >> 2], value << ((at & 3) * 8));    \
  }

#define FUNCTION
#define MAIN void main()
#define INOUT(type) inout type

#define THREAD int(gl_LocalInvocationID.x)
#define GROUP_X int(gl_WorkGroupID.x)
#define GROUP_Y int(gl_WorkGroupID.y)
#define GROUP_Z int(gl_WorkGroupID.z)
#define GROUPS_X int(gl_NumWorkGroups.x)
#define BARRIER() barrier()
#define AWAIT_INPUTS()
#define UNROLL [[unroll]]

#define SLOT(b) b##_slot
#define ORIGIN(b) slot_origins[b##_slot]
#define LOAD_WORD(b, i) b##_words[(ORIGIN(b) >> 2) + (i)]
#define LOAD_WORD4(b, i) b##_quads[(ORIGIN(b) >> 4) + ((i) >> 2)]
#define LOAD(b, i) uintBitsToFloat(LOAD_WORD(b, i))
#define LOAD4(b, i) uintBitsToFloat(LOAD_WORD4(b, i))
#define LOAD_WORD2(b, i) b##_pairs[(ORIGIN(b) >> 3) + ((i) >> 1)]
#define LOAD_SHORT(b, i) b##_load_bits(2 * (i), 16)
#define LOAD_BYTE(b, i) b##_load_bits(i, 8)
#define STORE_WORD(b, i, v) LOAD_WORD(b, i) = (v)
#define STORE_WORD4(b, i, v) LOAD_WORD4(b, i) = (v)
#define STORE(b, i, v) STORE_WORD(b, i, floatBitsToUint(v))
#define STORE4(b, i, v) STORE_WORD4(b, i, floatBitsToUint(v))
#define STORE_WORD2(b, i, v) LOAD_WORD2(b, i) = (v)
#define STORE_SHORT(b, i, v) b##_store_bits(2 * (i), 0xFFFFu, v)
#define STORE_BYTE(b, i, v) b##_store_bits(i, 0xFFu, v)

uint multiply_high(uint a, uint b) {
  uint high, low;
  umulExtended(a, b, high, low);
  return high;
}
