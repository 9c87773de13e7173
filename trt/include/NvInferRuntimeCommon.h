// ferrule's stand-in for TensorRT: sizes, types and the logger. These headers need C++11.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "NvInferVersion.h"
#include "ferrule_trt.h"

// Programs count on TensorRT's headers for the CUDA runtime's.
#if defined(__has_include)
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;

#define TRT_DEPRECATED
#if NV_TENSORRT_MAJOR < 8
#define TRTNOEXCEPT
#endif

/// Declares a call that ferrule lacks, so that using it stops the compiler with the reason.
#define FERRULE_TRT_REFUSE(name, reason)                                              \
  template <class... Arguments>                                                       \
  ::nvinfer1::detail::Refused* name(Arguments&&...) {                                 \
    static_assert(::nvinfer1::detail::Never<Arguments...>::value, #name ": " reason); \
    return nullptr;                                                                   \
  }

#define FERRULE_TRT_NO_PLUGINS "ferrule has no plug-ins: export the model with ONNX's own operators"

namespace nvinfer1 {

using AsciiChar = char;

enum class DataType : int32_t {
  kFLOAT,
  kHALF,
  kINT8,
  kINT32,
  kBOOL,
  kUINT8,
  kFP8,
  kBF16,
  kINT64,
  kINT4
};
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
enum class TensorFormat : int32_t { kLINEAR };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };

class Dims {
 public:
#if NV_TENSORRT_MAJOR < 10
  using Size = int32_t;
#else
  using Size = int64_t;
#endif
  enum : int32_t { MAX_DIMS = 8 };

  int32_t nbDims;
  Size d[MAX_DIMS];
};

#if NV_TENSORRT_MAJOR < 10
using Dims32 = Dims;
#else
using Dims64 = Dims;
#endif

class Dims2 : public Dims {
 public:
  Dims2(Size d0 = 0, Size d1 = 0) : Dims{2, {d0, d1}} {}
};

class Dims3 : public Dims {
 public:
  Dims3(Size d0 = 0, Size d1 = 0, Size d2 = 0) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4(Size d0 = 0, Size d1 = 0, Size d2 = 0, Size d3 = 0) : Dims{4, {d0, d1, d2, d3}} {}
};

using DimsHW = Dims2;
using DimsCHW = Dims3;
using DimsNCHW = Dims4;

// Programs' shared helpers name these two, though nothing here takes them.

struct Weights {
  DataType type;
  const void* values;
  int64_t count;
};

class IProfiler {
 public:
  virtual void reportLayerTime(const char* layer, float milliseconds) = 0;
  virtual ~IProfiler() = default;
};

namespace detail {
class Log;
}

/// It may go before the objects that were made with it, which then log nothing. Calls of `log` take
/// turns.
class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual void log(Severity severity, const char* message) = 0;

  constexpr ILogger() noexcept : link_(nullptr) {}
  ILogger(const ILogger&) noexcept : ILogger() {}
  ILogger& operator=(const ILogger&) noexcept { return *this; }

  virtual ~ILogger() {
    const std::unique_ptr<std::shared_ptr<Link>> link(link_.exchange(nullptr));
    if (!link) return;
    const std::lock_guard<std::recursive_mutex> lock((*link)->mutex);
    (*link)->logger = nullptr;
  }

 private:
  friend class detail::Log;

  struct Link {
    std::recursive_mutex mutex;
    ILogger* logger;
  };

  /// Made at the first use, so that a global logger needs no constructor to have run.
  std::shared_ptr<Link> link() {
    if (link_ == nullptr) {
      std::unique_ptr<std::shared_ptr<Link>> made(new std::shared_ptr<Link>(new Link));
      (*made)->logger = this;
      std::shared_ptr<Link>* none = nullptr;
      if (link_.compare_exchange_strong(none, made.get())) made.release();
    }
    return *link_;
  }

  std::atomic<std::shared_ptr<Link>*> link_;
};

namespace detail {

struct Refused;

template <class...>
struct Never {
  static constexpr bool value = false;
};

template <class T>
struct NoPlugins {
  static_assert(Never<T>::value, FERRULE_TRT_NO_PLUGINS);
};

/// What an object keeps of its logger. It converts to the argument of a C function.
class Log {
 public:
  explicit Log(ILogger& logger) : link_(logger.link()) {}

  void write(ILogger::Severity severity, const std::string& text) const {
    const std::lock_guard<std::recursive_mutex> lock(link_->mutex);
    if (link_->logger != nullptr) link_->logger->log(severity, text.c_str());
  }

  void write(const FerruleTrtMessage& message) const {
    const std::string node = "node " + std::to_string(message.node) + " \"" + message.node_name +
                             "\" (" + message.node_operator + "): ";
    write(static_cast<ILogger::Severity>(message.severity),
          (message.node < 0 ? "" : node) + message.text);
  }

  /// Returns false, for the caller to return.
  bool fail(const std::string& text) const {
    write(ILogger::Severity::kERROR, text);
    return false;
  }

 private:
  std::shared_ptr<ILogger::Link> link_;
};

/// The log for one call of the C interface, which goes to `target.write`.
template <class Target>
class LogTo {
 public:
  explicit LogTo(Target& target)
      : log_{write, const_cast<void*>(static_cast<const void*>(&target))} {}
  operator const FerruleTrtLog*() const { return &log_; }

 private:
  static void write(void* target, const FerruleTrtMessage* message) noexcept {
    static_cast<Target*>(target)->write(*message);
  }

  FerruleTrtLog log_;
};

inline LogTo<const Log> to(const Log& log) { return LogTo<const Log>(log); }

/// What the calls hand out. Programs for TensorRT 7 end one with `destroy`, and later ones with
/// `delete`.
template <class Self>
class Object {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  void destroy() noexcept { delete static_cast<Self*>(this); }

 protected:
  Object() = default;
  ~Object() = default;
};

using Engine = std::shared_ptr<const FerruleTrtEngine>;

inline Engine hold(const FerruleTrtEngine* engine) {
  return Engine(engine, ferrule_trt_release_engine);
}

inline FerruleTrtShape no_shape() { return FerruleTrtShape{-1, {}}; }

inline Dims dims_of(const FerruleTrtShape& shape) {
  Dims dims{shape.rank, {}};
  for (int32_t axis = 0; axis < shape.rank && axis < Dims::MAX_DIMS; ++axis) {
    dims.d[axis] = static_cast<Dims::Size>(shape.sizes[axis]);
  }
  return dims;
}

inline FerruleTrtShape shape_of(const Dims& dims) {
  FerruleTrtShape shape{dims.nbDims, {}};
  for (int32_t axis = 0; axis < dims.nbDims && axis < Dims::MAX_DIMS; ++axis) {
    shape.sizes[axis] = dims.d[axis];
  }
  return shape;
}

inline int32_t bytes_in(DataType type) {
  static const int32_t kBytes[] = {4, 2, 1, 4, 1, 1, 1, 2, 8};
  return kBytes[static_cast<int32_t>(type)];
}

}  // namespace detail

class IPluginFactory;
using IPluginV2 = detail::NoPlugins<void>;
using IPluginV2Ext = IPluginV2;
using IPluginV2IOExt = IPluginV2;
using IPluginV2DynamicExt = IPluginV2;
using IPluginV3 = IPluginV2;
using IPluginCreator = IPluginV2;

}  // namespace nvinfer1

FERRULE_TRT_REFUSE(getPluginRegistry, FERRULE_TRT_NO_PLUGINS)
#define REGISTER_TENSORRT_PLUGIN(name) static_assert(false, #name ": " FERRULE_TRT_NO_PLUGINS)
