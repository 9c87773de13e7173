/* The C interface under NvInfer.h. No C++ object, exception or heap block crosses it, so a program
 * and ferrule may come from different compilers.
 *
 * Any number of threads may call it, and objects may be released in any order. A function that
 * fails tells its log why, and returns 0 or null. */
#ifndef FERRULE_TRT_H
#define FERRULE_TRT_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#define FERRULE_TRT_API
#else
#define FERRULE_TRT_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Numbers for types, bounds and severities are those of TensorRT 10. */

typedef struct FerruleTrtShape {
  int32_t rank;
  int64_t sizes[8]; /* -1 for one that is not known. An unknown rank is one such size. */
} FerruleTrtShape;

typedef struct FerruleTrtTensor {
  const char* name;
  int32_t type;
  int32_t is_input;
  FerruleTrtShape shape;
} FerruleTrtTensor;

typedef struct FerruleTrtMessage {
  int32_t severity;
  const char* text;
  int32_t is_unsupported; /* Whether the model is valid here, and ferrule cannot run it. */
  int32_t node;           /* Its place in the model's graph, or -1. */
  const char* node_name;
  const char* node_operator;
} FerruleTrtMessage;

/* It is called on the caller's thread, with no lock held, and never after the call. */
typedef struct FerruleTrtLog {
  void (*write)(void* user, const FerruleTrtMessage* message);
  void* user;
} FerruleTrtLog;

typedef struct FerruleTrtPlan {
  const void* data;
  size_t size;
} FerruleTrtPlan;

/* A parsed network, or a loaded plan. What it points to lives as long as it does. */
typedef struct FerruleTrtEngine {
  const char* name;
  const FerruleTrtTensor* tensors; /* The inputs, and then the outputs. */
  int32_t tensor_count;
  int32_t input_count;
  int32_t profile_count;
  int32_t node_count;
  FerruleTrtPlan plan;
} FerruleTrtEngine;

/* One bound of one input in one profile. */
typedef struct FerruleTrtBound {
  int32_t profile;
  int32_t selector;
  const char* input;
  FerruleTrtShape shape;
} FerruleTrtBound;

typedef struct FerruleTrtSettings {
  const FerruleTrtTensor* tensors; /* The network's, in which inputs may have other shapes. */
  const FerruleTrtBound* bounds;
  int32_t bound_count;
  int32_t profile_count;
  int32_t allows_fp16;
  int32_t allows_tf32;
} FerruleTrtSettings;

typedef struct FerruleTrtContext FerruleTrtContext;

/* Reads an ONNX model, from `path` if `model` is null. Otherwise `path` may be null, and only says
 * where external weights are. It is what `fopen` would take. */
FERRULE_TRT_API const FerruleTrtEngine* ferrule_trt_parse(const void* model, size_t size,
                                                          const char* path,
                                                          const FerruleTrtLog* log);
FERRULE_TRT_API int32_t ferrule_trt_supports_operator(const char* name);

FERRULE_TRT_API const FerruleTrtPlan* ferrule_trt_build(const FerruleTrtEngine* network,
                                                        const FerruleTrtSettings* settings,
                                                        const FerruleTrtLog* log);
FERRULE_TRT_API void ferrule_trt_release_plan(const FerruleTrtPlan* plan);

/* Loads a plan on the calling thread's card. Without a card, the engine can do all but run. */
FERRULE_TRT_API const FerruleTrtEngine* ferrule_trt_load(const void* plan, size_t size,
                                                         const FerruleTrtLog* log);
FERRULE_TRT_API void ferrule_trt_release_engine(const FerruleTrtEngine* engine);

FERRULE_TRT_API int32_t ferrule_trt_profile_shape(const FerruleTrtEngine* engine, int32_t profile,
                                                  int32_t tensor, int32_t selector,
                                                  FerruleTrtShape* shape, const FerruleTrtLog* log);

FERRULE_TRT_API FerruleTrtContext* ferrule_trt_create_context(const FerruleTrtEngine* engine,
                                                              const FerruleTrtLog* log);
FERRULE_TRT_API void ferrule_trt_release_context(FerruleTrtContext* context);

FERRULE_TRT_API int32_t ferrule_trt_set_profile(FerruleTrtContext* context, int32_t profile,
                                                const FerruleTrtLog* log);
FERRULE_TRT_API int32_t ferrule_trt_set_shape(FerruleTrtContext* context, int32_t tensor,
                                              const FerruleTrtShape* shape,
                                              const FerruleTrtLog* log);

/* With `after_run`, it has the sizes that only the last run showed too. */
FERRULE_TRT_API int32_t ferrule_trt_get_shape(FerruleTrtContext* context, int32_t tensor,
                                              int32_t after_run, FerruleTrtShape* shape,
                                              const FerruleTrtLog* log);

/* Takes a device pointer for each tensor. It starts after the work on `stream`, and has ended when
 * it returns. Without `has_int64`, the buffers of int64 tensors hold int32. An output whose pointer
 * is null is held for `ferrule_trt_store`. */
FERRULE_TRT_API int32_t ferrule_trt_run(FerruleTrtContext* context, void* const* buffers,
                                        void* stream, int32_t has_int64, const FerruleTrtLog* log);
FERRULE_TRT_API int32_t ferrule_trt_store(FerruleTrtContext* context, int32_t tensor, void* buffer,
                                          void* stream, const FerruleTrtLog* log);

#ifdef __cplusplus
}
#endif

#endif
