// ferrule's stand-in for TensorRT: loading a plan, and running it. Each object keeps what it needs
// alive, so they may go in any order.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class IHostMemory : public detail::Object<IHostMemory> {
 public:
  explicit IHostMemory(std::shared_ptr<const FerruleTrtPlan> plan) : plan_(std::move(plan)) {}

  void* data() const noexcept { return const_cast<void*>(plan_->data); }
  std::size_t size() const noexcept { return plan_->size; }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  std::shared_ptr<const FerruleTrtPlan> plan_;
};

/// Gives the memory of an output whose size only a run shows. Override either way to reallocate.
class IOutputAllocator {
 public:
  virtual void* reallocateOutput(const char* /*name*/, void* /*current*/, uint64_t /*bytes*/,
                                 uint64_t /*alignment*/) {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(const char* name, void* current, uint64_t bytes,
                                      uint64_t alignment, cudaStream_t /*stream*/) {
    return reallocateOutput(name, current, bytes, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) = 0;
  virtual ~IOutputAllocator() = default;
};

enum class ExecutionContextAllocationStrategy : int32_t {
  kSTATIC,
  kON_PROFILE_CHANGE,
  kUSER_MANAGED
};

class IExecutionContext;

/// A binding is a tensor in a profile: its index is the tensor's, after those of earlier profiles.
class ICudaEngine : public detail::Object<ICudaEngine> {
 public:
  /// Null if it fails.
  static ICudaEngine* load(const void* plan, std::size_t size, const detail::Log& log) {
    const detail::Engine engine = detail::hold(ferrule_trt_load(plan, size, detail::to(log)));
    return engine ? new ICudaEngine(std::make_shared<State>(engine, log)) : nullptr;
  }

  const char* getName() const noexcept { return engine().name; }
  int32_t getNbLayers() const noexcept { return engine().node_count; }
  int32_t getNbOptimizationProfiles() const noexcept { return engine().profile_count; }
  int32_t getMaxBatchSize() const noexcept { return 1; }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  bool isRefittable() const noexcept { return false; }

  // A context has working memory of its own.
  std::size_t getDeviceMemorySize() const noexcept { return 0; }
  int64_t getDeviceMemorySizeV2() const noexcept { return 0; }

  IHostMemory* serialize() const {
    return new IHostMemory(std::shared_ptr<const FerruleTrtPlan>(state_->engine, &engine().plan));
  }

  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy = {}) const;
  IExecutionContext* createExecutionContextWithoutDeviceMemory() const {
    return createExecutionContext();
  }

  // Tensors by name.

  int32_t getNbIOTensors() const noexcept { return engine().tensor_count; }
  const char* getIOTensorName(int32_t index) const {
    return has(index, getNbIOTensors()) ? engine().tensors[index].name : nullptr;
  }
  TensorIOMode getTensorIOMode(const char* name) const noexcept {
    const int32_t index = find(name);
    if (index < 0) return TensorIOMode::kNONE;
    return index < engine().input_count ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  }
  Dims getTensorShape(const char* name) const { return shape_at(named(name)); }
  DataType getTensorDataType(const char* name) const { return type_at(named(name)); }
  Dims getProfileShape(const char* name, int32_t profile, OptProfileSelector selector) const {
    return bound_at(named(name), profile, selector);
  }
  TensorLocation getTensorLocation(const char*) const noexcept { return TensorLocation::kDEVICE; }
  TensorFormat getTensorFormat(const char*, int32_t = 0) const noexcept {
    return TensorFormat::kLINEAR;
  }
  int32_t getTensorVectorizedDim(const char*, int32_t = 0) const noexcept { return -1; }
  int32_t getTensorComponentsPerElement(const char*, int32_t = 0) const noexcept { return 1; }
  int32_t getTensorBytesPerComponent(const char* name, int32_t = 0) const {
    return detail::bytes_in(getTensorDataType(name));
  }
  bool isShapeInferenceIO(const char*) const noexcept { return false; }

  // Bindings by index. TensorRT 10 has none, so a program that uses them is an older one.

  int32_t getNbBindings() const noexcept {
    state_->has_bindings = true;
    return getNbIOTensors() * getNbOptimizationProfiles();
  }
  int32_t getBindingIndex(const char* name) const noexcept {
    for (int32_t index = 0; name != nullptr && index < getNbBindings(); ++index) {
      if (state_->binding_names[index] == name) return index;
    }
    return -1;
  }
  const char* getBindingName(int32_t index) const {
    return bound(index) >= 0 ? state_->binding_names[index].c_str() : nullptr;
  }
  bool bindingIsInput(int32_t index) const {
    const int32_t tensor = bound(index);
    return tensor >= 0 && tensor < engine().input_count;
  }
  Dims getBindingDimensions(int32_t index) const { return shape_at(bound(index)); }
  DataType getBindingDataType(int32_t index) const { return type_at(bound(index)); }
  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector selector) const {
    return bound_at(bound(index), profile, selector);
  }
  TensorLocation getLocation(int32_t) const noexcept { return TensorLocation::kDEVICE; }
  TensorFormat getBindingFormat(int32_t) const noexcept { return TensorFormat::kLINEAR; }
  int32_t getBindingVectorizedDim(int32_t) const noexcept { return -1; }
  int32_t getBindingComponentsPerElement(int32_t) const noexcept { return 1; }
  int32_t getBindingBytesPerComponent(int32_t index) const {
    return detail::bytes_in(getBindingDataType(index));
  }
  bool isShapeBinding(int32_t) const noexcept { return false; }
  bool isExecutionBinding(int32_t) const noexcept { return true; }

 private:
  friend class IExecutionContext;

  struct State {
    State(const detail::Engine& loaded, const detail::Log& its_log)
        : engine(loaded), log(its_log), has_bindings(NV_TENSORRT_MAJOR < 10), int64_bytes(0) {
      for (int32_t profile = 0; profile < engine->profile_count; ++profile) {
        const std::string suffix = profile == 0 ? "" : " [profile " + std::to_string(profile) + "]";
        for (int32_t i = 0; i < engine->tensor_count; ++i) {
          binding_names.push_back(engine->tensors[i].name + suffix);
        }
      }
    }

    /// Older programs have int32 for int64. The first answer stands, since buffers follow from it.
    bool has_int64() {
      int unsettled = 0;
      int64_bytes.compare_exchange_strong(unsettled, has_bindings ? 4 : 8);
      return int64_bytes == 8;
    }

    const detail::Engine engine;
    const detail::Log log;
    std::atomic<bool> has_bindings;
    std::atomic<int> int64_bytes;
    std::vector<std::string> binding_names;
  };

  explicit ICudaEngine(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const FerruleTrtEngine& engine() const noexcept { return *state_->engine; }
  const detail::Log& log() const noexcept { return state_->log; }

  bool has(int32_t index, int32_t count) const {
    return (index >= 0 && index < count) ||
           log().fail("expected an index below " + std::to_string(count) + ", got " +
                      std::to_string(index));
  }

  // These three give a tensor's index, or -1. The last two then log why.

  int32_t find(const char* name) const noexcept {
    for (int32_t index = 0; name != nullptr && index < getNbIOTensors(); ++index) {
      if (std::strcmp(engine().tensors[index].name, name) == 0) return index;
    }
    return -1;
  }
  int32_t named(const char* name) const {
    const int32_t index = find(name);
    if (index < 0) {
      log().fail(std::string("the model has no input or output \"") +
                 (name != nullptr ? name : "") + '"');
    }
    return index;
  }
  int32_t bound(int32_t binding) const {
    return has(binding, getNbBindings()) ? binding % getNbIOTensors() : -1;
  }

  Dims shape_at(int32_t index) const {
    return detail::dims_of(index >= 0 ? engine().tensors[index].shape : detail::no_shape());
  }
  DataType type_at(int32_t index) const {
    const auto type = static_cast<DataType>(index >= 0 ? engine().tensors[index].type : 0);
    return type == DataType::kINT64 && !state_->has_int64() ? DataType::kINT32 : type;
  }
  Dims bound_at(int32_t index, int32_t profile, OptProfileSelector selector) const {
    FerruleTrtShape shape = detail::no_shape();
    if (index >= 0) {
      ferrule_trt_profile_shape(&engine(), profile, index, static_cast<int32_t>(selector), &shape,
                                detail::to(log()));
    }
    return detail::dims_of(shape);
  }

  const std::shared_ptr<State> state_;
};

/// For one thread at a time. A run starts after the work on its stream, and has ended when the call
/// returns.
class IExecutionContext : public detail::Object<IExecutionContext> {
 public:
  IExecutionContext(const ICudaEngine& engine, FerruleTrtContext* context)
      : engine_(engine.state_),
        context_(context),
        addresses_(static_cast<std::size_t>(engine.getNbIOTensors())),
        allocators_(addresses_.size()) {}
  ~IExecutionContext() { ferrule_trt_release_context(context_); }

  const ICudaEngine& getEngine() const noexcept { return engine_; }
  void setName(const char* name) { name_ = name != nullptr ? name : ""; }
  const char* getName() const noexcept { return name_.c_str(); }
  void setDeviceMemory(void*) noexcept {}
  void setDeviceMemoryV2(void*, int64_t) noexcept {}
  std::size_t updateDeviceMemorySizeForShapes() noexcept { return 0; }

  int32_t getOptimizationProfile() const noexcept { return profile_; }
  bool setOptimizationProfile(int32_t profile) {
    if (ferrule_trt_set_profile(context_, profile, detail::to(log())) == 0) return false;
    profile_ = profile;
    return true;
  }
  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) {
    return setOptimizationProfile(profile);
  }

  bool allInputDimensionsSpecified() const { return inferShapes(0, nullptr) == 0; }
  bool allInputShapesSpecified() const noexcept { return true; }

  /// The number of inputs that still have no shape, of which `names` gets up to `room`.
  int32_t inferShapes(int32_t room, const char** names) const {
    int32_t missing = 0;
    for (int32_t index = 0; index < engine_.engine().input_count; ++index) {
      if (count_at(index, false) >= 0) continue;
      if (missing < room) names[missing] = engine_.getIOTensorName(index);
      ++missing;
    }
    return missing;
  }

  // Tensors by name.

  bool setInputShape(const char* name, const Dims& dims) {
    return set_shape(engine_.named(name), dims);
  }
  Dims getTensorShape(const char* name) const { return shape_at(engine_.named(name), true); }
  Dims getTensorStrides(const char* name) const { return strides_at(engine_.named(name)); }

  /// -1 if only a run shows it.
  int64_t getMaxOutputSize(const char* name) const { return bytes_at(engine_.named(name), false); }

  bool setTensorAddress(const char* name, void* address) {
    const int32_t index = engine_.named(name);
    if (index >= 0) addresses_[index] = address;
    return index >= 0;
  }
  bool setInputTensorAddress(const char* name, const void* address) {
    return setTensorAddress(name, const_cast<void*>(address));
  }
  bool setOutputTensorAddress(const char* name, void* address) {
    return setTensorAddress(name, address);
  }
  void* getOutputTensorAddress(const char* name) const {
    const int32_t index = engine_.named(name);
    return index >= 0 ? addresses_[index] : nullptr;
  }
  const void* getTensorAddress(const char* name) const { return getOutputTensorAddress(name); }

  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) {
    const int32_t index = engine_.named(name);
    if (index >= 0) allocators_[index] = allocator;
    return index >= 0;
  }
  IOutputAllocator* getOutputAllocator(const char* name) const {
    const int32_t index = engine_.named(name);
    return index >= 0 ? allocators_[index] : nullptr;
  }

  bool enqueueV3(cudaStream_t stream) { return run(addresses_.data(), stream); }
  bool executeV2(void* const* bindings) { return run(of_this_profile(bindings), nullptr); }

  // Bindings by index.

  bool setBindingDimensions(int32_t index, const Dims& dims) {
    return set_shape(engine_.bound(index), dims);
  }
  Dims getBindingDimensions(int32_t index) const { return shape_at(engine_.bound(index), true); }
  Dims getStrides(int32_t index) const { return strides_at(engine_.bound(index)); }

  /// The inputs have been read when it returns, so `consumed` needs no recording.
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* /*consumed*/) {
    engine_.state_->has_bindings = true;
    return run(of_this_profile(bindings), stream);
  }

  // An ONNX model has its batch in its shapes.
  bool enqueue(int32_t /*batch*/, void* const* bindings, cudaStream_t stream,
               cudaEvent_t* consumed) {
    return enqueueV2(bindings, stream, consumed);
  }
  bool execute(int32_t /*batch*/, void* const* bindings) {
    return enqueueV2(bindings, nullptr, nullptr);
  }

 private:
  const detail::Log& log() const noexcept { return engine_.log(); }

  /// TensorRT 10 takes only the current profile's.
  void* const* of_this_profile(void* const* bindings) const noexcept {
    if (bindings == nullptr || !engine_.state_->has_bindings) return bindings;
    return bindings + static_cast<std::ptrdiff_t>(profile_) * engine_.getNbIOTensors();
  }

  bool set_shape(int32_t index, const Dims& dims) {
    const FerruleTrtShape shape = detail::shape_of(dims);
    return index >= 0 && ferrule_trt_set_shape(context_, index, &shape, detail::to(log())) != 0;
  }

  Dims shape_at(int32_t index, bool after_run) const {
    FerruleTrtShape shape = detail::no_shape();
    if (index >= 0) ferrule_trt_get_shape(context_, index, after_run, &shape, detail::to(log()));
    return detail::dims_of(shape);
  }

  Dims strides_at(int32_t index) const {
    Dims dims = shape_at(index, true);
    Dims::Size stride = 1;
    for (int32_t axis = dims.nbDims - 1; axis >= 0; --axis) {
      const Dims::Size size = dims.d[axis];
      dims.d[axis] = stride;
      stride = stride < 0 || size < 0 ? -1 : stride * size;
    }
    return dims;
  }

  // These two give -1 if a size is not known.

  int64_t count_at(int32_t index, bool after_run) const {
    const Dims dims = shape_at(index, after_run);
    if (dims.nbDims < 0) return -1;
    uint64_t count = 1;
    for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
      if (dims.d[axis] < 0) return -1;
      count *= static_cast<uint64_t>(dims.d[axis]);
    }
    return static_cast<int64_t>(count);
  }

  int64_t bytes_at(int32_t index, bool after_run) const {
    const int64_t count = count_at(index, after_run);
    if (count < 0) return -1;
    const auto each = static_cast<uint64_t>(detail::bytes_in(engine_.type_at(index)));
    return static_cast<int64_t>(static_cast<uint64_t>(count) * each);
  }

  /// Asks an output's allocator for its memory, once its shape is known.
  void* allocate(int32_t index, void* current, bool after_run, cudaStream_t stream) {
    const char* const name = engine_.getIOTensorName(index);
    const auto bytes = static_cast<uint64_t>(bytes_at(index, after_run));
    void* const memory =
        allocators_[index]->reallocateOutputAsync(name, current, bytes, 256, stream);
    allocators_[index]->notifyShape(name, shape_at(index, after_run));
    return memory;
  }

  bool run(void* const* given, cudaStream_t stream) {
    if (given == nullptr) return log().fail("expected buffers, got null");
    std::vector<void*> buffers(given, given + addresses_.size());
    std::vector<int32_t> held;
    for (int32_t i = engine_.engine().input_count; i < engine_.getNbIOTensors(); ++i) {
      if (allocators_[i] != nullptr && bytes_at(i, false) < 0) {
        held.push_back(i);
        buffers[i] = nullptr;
        continue;
      }
      if (allocators_[i] != nullptr) buffers[i] = allocate(i, given[i], false, stream);
      if (buffers[i] == nullptr && bytes_at(i, false) != 0) {
        return log().fail(std::string("output \"") + engine_.getIOTensorName(i) +
                          "\" has no address");
      }
    }
    return ferrule_trt_run(context_, buffers.data(), stream, engine_.state_->has_int64(),
                           detail::to(log())) != 0 &&
           std::all_of(held.begin(), held.end(), [&](int32_t i) {
             void* const memory = allocate(i, given[i], true, stream);
             return ferrule_trt_store(context_, i, memory, stream, detail::to(log())) != 0;
           });
  }

  const ICudaEngine engine_;
  FerruleTrtContext* const context_;
  int32_t profile_ = 0;
  std::string name_;
  std::vector<void*> addresses_;
  std::vector<IOutputAllocator*> allocators_;
};

inline IExecutionContext* ICudaEngine::createExecutionContext(
    ExecutionContextAllocationStrategy) const {
  FerruleTrtContext* const context = ferrule_trt_create_context(&engine(), detail::to(log()));
  return context != nullptr ? new IExecutionContext(*this, context) : nullptr;
}

class IRuntime : public detail::Object<IRuntime> {
 public:
  explicit IRuntime(ILogger& logger) : log_(logger) {}

  ICudaEngine* deserializeCudaEngine(const void* plan, std::size_t size,
                                     IPluginFactory* = nullptr) const {
    return ICudaEngine::load(plan, size, log_);
  }

  int32_t getNbDLACores() const noexcept { return 0; }
  void setDLACore(int32_t) noexcept {}
  bool setMaxThreads(int32_t) noexcept { return true; }
  void setEngineHostCodeAllowed(bool) noexcept {}
  FERRULE_TRT_REFUSE(getPluginRegistry, FERRULE_TRT_NO_PLUGINS)

 private:
  const detail::Log log_;
};

inline IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime(logger); }

}  // namespace nvinfer1
