// ferrule's stand-in for TensorRT: building a plan from an ONNX model. It needs no card, and any
// number of threads may build at once. Each object keeps what it needs alive, so they may go in any
// order.
#pragma once

#include <deque>
#include <map>

#include "NvInferNetwork.h"
#include "NvInferRuntime.h"

namespace nvinfer1 {

/// Only kFP16 and kTF32 have an effect. A quantised model runs as it is written.
enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kSTRICT_TYPES,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kFP8,
  kBF16
};
using BuilderFlags = uint32_t;

// These are accepted, and change nothing.
enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY
};
enum class DeviceType : int32_t { kGPU, kDLA };
enum class ProfilingVerbosity : int32_t {
  kLAYER_NAMES_ONLY,
  kNONE,
  kDETAILED,
  kDEFAULT = 0,
  kVERBOSE = 2
};
enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS };
enum class PreviewFeature : int32_t {
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,
  kPROFILE_SHARING_0806
};
enum class TacticSource : int32_t {
  kCUBLAS,
  kCUBLAS_LT,
  kCUDNN,
  kEDGE_MASK_CONVOLUTIONS,
  kJIT_CONVOLUTIONS
};
using TacticSources = uint32_t;

/// A program may define one. A build that is given one fails.
class IInt8Calibrator {
 public:
  virtual int32_t getBatchSize() const = 0;
  virtual bool getBatch(void* bindings[], const char* names[], int32_t count) = 0;
  virtual const void* readCalibrationCache(std::size_t& size) = 0;
  virtual void writeCalibrationCache(const void* cache, std::size_t size) = 0;
  virtual ~IInt8Calibrator() = default;
};
class IInt8EntropyCalibrator : public IInt8Calibrator {};
class IInt8EntropyCalibrator2 : public IInt8Calibrator {};
class IInt8MinMaxCalibrator : public IInt8Calibrator {};

/// Nothing is timed in a build, so it stays empty.
class ITimingCache : public detail::Object<ITimingCache> {
 public:
  IHostMemory* serialize() const {
    return new IHostMemory(std::make_shared<FerruleTrtPlan>(FerruleTrtPlan{"", 0}));
  }
  bool combine(const ITimingCache&, bool) noexcept { return true; }
  bool reset() noexcept { return true; }
};

/// Its builder owns it. A build checks it.
class IOptimizationProfile {
 public:
  bool setDimensions(const char* input, OptProfileSelector selector, const Dims& dims) {
    if (input != nullptr) bounds_[Key(input, selector)] = dims;
    return input != nullptr;
  }
  Dims getDimensions(const char* input, OptProfileSelector selector) const {
    const auto found = bounds_.find(Key(input != nullptr ? input : "", selector));
    return found != bounds_.end() ? found->second : detail::dims_of(detail::no_shape());
  }
  bool isValid() const noexcept { return true; }
  FERRULE_TRT_REFUSE(setShapeValues,
                     "ferrule takes no shape tensors as inputs here: use its own interface")

 private:
  friend class IBuilder;
  friend class IBuilderConfig;
  using Key = std::pair<std::string, OptProfileSelector>;
  std::map<Key, Dims> bounds_;
};

class IBuilderConfig : public detail::Object<IBuilderConfig> {
 public:
  BuilderFlags getFlags() const noexcept { return flags_; }
  void setFlags(BuilderFlags flags) noexcept { flags_ = flags; }
  bool getFlag(BuilderFlag flag) const noexcept { return (flags_ & bit(flag)) != 0; }
  void setFlag(BuilderFlag flag) noexcept { flags_ |= bit(flag); }
  void clearFlag(BuilderFlag flag) noexcept { flags_ &= ~bit(flag); }

  /// Takes a copy, and returns its index.
  int32_t addOptimizationProfile(const IOptimizationProfile* profile) {
    if (profile == nullptr) return -1;
    profiles_.push_back(*profile);
    return getNbOptimizationProfiles() - 1;
  }
  int32_t getNbOptimizationProfiles() const noexcept {
    return static_cast<int32_t>(profiles_.size());
  }

  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { calibrator_ = calibrator; }
  IInt8Calibrator* getInt8Calibrator() const noexcept { return calibrator_; }
  bool setCalibrationProfile(const IOptimizationProfile*) noexcept { return true; }

  // The rest tunes TensorRT's search for kernels, and ferrule has no such search.
  void setMaxWorkspaceSize(std::size_t bytes) noexcept { workspace_ = bytes; }
  std::size_t getMaxWorkspaceSize() const noexcept { return workspace_; }
  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept {
    if (pool == MemoryPoolType::kWORKSPACE) workspace_ = bytes;
  }
  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return pool == MemoryPoolType::kWORKSPACE ? workspace_ : 0;
  }
  ITimingCache* createTimingCache(const void*, std::size_t) const { return new ITimingCache; }
  bool setTimingCache(const ITimingCache&, bool) noexcept { return true; }
  const ITimingCache* getTimingCache() const noexcept { return &timing_cache_; }
  TacticSources getTacticSources() const noexcept { return 0; }
  bool setTacticSources(TacticSources) noexcept { return true; }
  void setMinTimingIterations(int32_t) noexcept {}
  void setAvgTimingIterations(int32_t) noexcept {}
  void setBuilderOptimizationLevel(int32_t) noexcept {}
  void setPreviewFeature(PreviewFeature, bool) noexcept {}
  void setMaxAuxStreams(int32_t) noexcept {}
  void setProfileStream(cudaStream_t) noexcept {}
  void setProfilingVerbosity(ProfilingVerbosity) noexcept {}
  void setHardwareCompatibilityLevel(HardwareCompatibilityLevel) noexcept {}
  void setDefaultDeviceType(DeviceType) noexcept {}
  void setDLACore(int32_t) noexcept {}

 private:
  friend class IBuilder;
  static BuilderFlags bit(BuilderFlag flag) noexcept { return 1U << static_cast<uint32_t>(flag); }

  BuilderFlags flags_ = bit(BuilderFlag::kTF32);
  std::vector<IOptimizationProfile> profiles_;
  IInt8Calibrator* calibrator_ = nullptr;
  std::size_t workspace_ = 0;
  ITimingCache timing_cache_;
};

class IBuilder : public detail::Object<IBuilder> {
 public:
  explicit IBuilder(ILogger& logger) : log_(logger) {}

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags) const {
    return createNetwork();
  }
  INetworkDefinition* createNetwork() const { return new INetworkDefinition; }
  IBuilderConfig* createBuilderConfig() const { return new IBuilderConfig; }
  IOptimizationProfile* createOptimizationProfile() {
    const std::lock_guard<std::mutex> lock(mutex_);
    profiles_.emplace_back();
    return &profiles_.back();
  }

  /// Null if it fails.
  IHostMemory* buildSerializedNetwork(const INetworkDefinition& network,
                                      const IBuilderConfig& config) const {
    if (!network.state_->model) return refuse("the network is empty: parse an ONNX model into it");
    if (config.calibrator_ != nullptr) {
      return refuse("setInt8Calibrator: ferrule does not calibrate: quantise the ONNX model first");
    }
    std::vector<FerruleTrtTensor> tensors;
    for (const ITensor& tensor : network.state_->tensors) {
      tensors.push_back(tensor.tensor_);
      tensors.back().name = tensor.getName();
    }
    std::vector<FerruleTrtBound> bounds;
    for (int32_t profile = 0; profile < config.getNbOptimizationProfiles(); ++profile) {
      for (const auto& bound : config.profiles_[profile].bounds_) {
        bounds.push_back({profile, static_cast<int32_t>(bound.first.second),
                          bound.first.first.c_str(), detail::shape_of(bound.second)});
      }
    }
    const FerruleTrtSettings settings{tensors.data(),
                                      bounds.data(),
                                      static_cast<int32_t>(bounds.size()),
                                      config.getNbOptimizationProfiles(),
                                      config.getFlag(BuilderFlag::kFP16),
                                      config.getFlag(BuilderFlag::kTF32)};
    const std::shared_ptr<const FerruleTrtPlan> plan(
        ferrule_trt_build(network.state_->model.get(), &settings, detail::to(log_)),
        ferrule_trt_release_plan);
    return plan ? new IHostMemory(plan) : nullptr;
  }

  ICudaEngine* buildEngineWithConfig(const INetworkDefinition& network,
                                     const IBuilderConfig& config) const {
    const std::unique_ptr<IHostMemory> plan(buildSerializedNetwork(network, config));
    return plan ? ICudaEngine::load(plan->data(), plan->size(), log_) : nullptr;
  }

  // TensorRT 7's builder has settings of its own.
  ICudaEngine* buildCudaEngine(const INetworkDefinition& network) const {
    return buildEngineWithConfig(network, config_);
  }
  void setFp16Mode(bool is_on) noexcept {
    is_on ? config_.setFlag(BuilderFlag::kFP16) : config_.clearFlag(BuilderFlag::kFP16);
  }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept {
    config_.setInt8Calibrator(calibrator);
  }
  void setInt8Mode(bool) noexcept {}
  void setMaxWorkspaceSize(std::size_t) noexcept {}
  void setStrictTypeConstraints(bool) noexcept {}

  // An ONNX model has its batch in its shapes.
  void setMaxBatchSize(int32_t) noexcept {}
  int32_t getMaxBatchSize() const noexcept { return 1; }

  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return false; }
  int32_t getNbDLACores() const noexcept { return 0; }
  bool setMaxThreads(int32_t) noexcept { return true; }
  FERRULE_TRT_REFUSE(getPluginRegistry, FERRULE_TRT_NO_PLUGINS)

 private:
  std::nullptr_t refuse(const char* reason) const {
    log_.fail(reason);
    return nullptr;
  }

  const detail::Log log_;
  IBuilderConfig config_;
  std::mutex mutex_;
  std::deque<IOptimizationProfile> profiles_;
};

inline IBuilder* createInferBuilder(ILogger& logger) { return new IBuilder(logger); }

}  // namespace nvinfer1
