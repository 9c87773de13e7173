// ferrule's stand-in for TensorRT: a network, which only the ONNX parser can fill.
#pragma once

#include <deque>

#include "NvInferRuntimeCommon.h"

#define FERRULE_TRT_NO_LAYERS "ferrule takes whole ONNX models, and has no layers: change the model"

namespace nvonnxparser {
class IParser;
}

namespace nvinfer1 {

enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH,
  kEXPLICIT_PRECISION,
  kSTRONGLY_TYPED = 1
};
using NetworkDefinitionCreationFlags = uint32_t;
using TensorFormats = uint32_t;

/// An input or an output. A build takes another shape for an input, and refuses any other change.
class ITensor {
 public:
  explicit ITensor(const FerruleTrtTensor& tensor) : tensor_(tensor), name_(tensor.name) {}

  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) { name_ = name != nullptr ? name : ""; }
  Dims getDimensions() const noexcept { return detail::dims_of(tensor_.shape); }
  void setDimensions(const Dims& dims) noexcept { tensor_.shape = detail::shape_of(dims); }
  DataType getType() const noexcept {
    const auto type = static_cast<DataType>(tensor_.type);
    return type == DataType::kINT64 && NV_TENSORRT_MAJOR < 10 ? DataType::kINT32 : type;
  }
  void setType(DataType type) noexcept {
    if (type != getType()) tensor_.type = static_cast<int32_t>(type);
  }
  bool isNetworkInput() const noexcept { return tensor_.is_input != 0; }
  bool isNetworkOutput() const noexcept { return tensor_.is_input == 0; }
  bool isShapeTensor() const noexcept { return false; }
  bool isExecutionTensor() const noexcept { return true; }

  // These change nothing: kLINEAR is the only format, and only a quantised model runs in int8.
  void setAllowedFormats(TensorFormats) noexcept {}
  bool setDynamicRange(float, float) noexcept { return true; }
  bool dynamicRangeIsSet() const noexcept { return false; }

 private:
  friend class IBuilder;
  FerruleTrtTensor tensor_;
  std::string name_;
};

enum class LayerType : int32_t { kCONVOLUTION, kPOOLING };

/// Only declared, so that a shared helper that walks the layers compiles while it is unused.
class ILayer {
 public:
  LayerType getType() const;
  const char* getName() const;
  int32_t getNbInputs() const;
  int32_t getNbOutputs() const;
  ITensor* getInput(int32_t index) const;
  ITensor* getOutput(int32_t index) const;
};

class INetworkDefinition : public detail::Object<INetworkDefinition> {
 public:
  const char* getName() const noexcept { return state_->name.c_str(); }
  void setName(const char* name) { state_->name = name != nullptr ? name : ""; }
  bool hasImplicitBatchDimension() const noexcept { return false; }

  int32_t getNbLayers() const noexcept { return state_->model ? state_->model->node_count : 0; }
  int32_t getNbInputs() const noexcept { return state_->model ? state_->model->input_count : 0; }
  int32_t getNbOutputs() const noexcept {
    return static_cast<int32_t>(state_->tensors.size()) - getNbInputs();
  }
  ITensor* getInput(int32_t index) const noexcept {
    return index >= 0 && index < getNbInputs() ? &state_->tensors[index] : nullptr;
  }
  ITensor* getOutput(int32_t index) const noexcept {
    return index >= 0 && index < getNbOutputs() ? &state_->tensors[getNbInputs() + index] : nullptr;
  }

#if defined(__has_attribute)
#if __has_attribute(error)
  __attribute__((error("getLayer: " FERRULE_TRT_NO_LAYERS)))
#endif
#endif
  ILayer* getLayer(int32_t index) const;

  FERRULE_TRT_REFUSE(markOutput, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(unmarkOutput, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addInput, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addActivation, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addCast, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addConcatenation, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addConstant, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addConvolution, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addConvolutionNd, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addDeconvolution, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addDeconvolutionNd, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addDequantize, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addEinsum, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addElementWise, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addFill, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addFullyConnected, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addGather, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addGatherV2, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addGridSample, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addIdentity, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addIfConditional, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addLRN, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addLoop, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addMatrixMultiply, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addNMS, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addNonZero, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addNormalization, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addPadding, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addPaddingNd, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addParametricReLU, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addPooling, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addPoolingNd, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addQuantize, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addReduce, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addResize, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addScale, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addScaleNd, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addScatter, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addSelect, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addShape, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addShuffle, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addSlice, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addSoftMax, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addTopK, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addUnary, FERRULE_TRT_NO_LAYERS)
  FERRULE_TRT_REFUSE(addPluginV2, FERRULE_TRT_NO_PLUGINS)
  FERRULE_TRT_REFUSE(addPluginV3, FERRULE_TRT_NO_PLUGINS)

 private:
  friend class IBuilder;
  friend class nvonnxparser::IParser;

  /// A parser shares it, and so may outlive the network.
  struct State {
    detail::Engine model;
    std::string name;
    std::deque<ITensor> tensors;
  };

  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace nvinfer1
