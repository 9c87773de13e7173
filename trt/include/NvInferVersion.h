// ferrule's stand-in for TensorRT. A program for TensorRT 7 or 8 is compiled with
// -DNV_TENSORRT_MAJOR=7 or 8, which gives it their 32-bit sizes and integers.
#pragma once

#ifndef NV_TENSORRT_MAJOR
#define NV_TENSORRT_MAJOR 10
#endif

#if NV_TENSORRT_MAJOR == 7
#define NV_TENSORRT_MINOR 2
#elif NV_TENSORRT_MAJOR == 8
#define NV_TENSORRT_MINOR 6
#elif NV_TENSORRT_MAJOR == 10
#define NV_TENSORRT_MINOR 0
#else
#error "ferrule has the interfaces of TensorRT 7, 8 and 10: set NV_TENSORRT_MAJOR to one of those"
#endif

#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_VERSION                                                                \
  (NV_TENSORRT_MAJOR * (NV_TENSORRT_MAJOR < 10 ? 1000 : 10000) + NV_TENSORRT_MINOR * 100 + \
   NV_TENSORRT_PATCH)

/// Defined only here, for a program that wants to know.
#define FERRULE_TENSORRT 1

inline int getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
