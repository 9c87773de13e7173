// ferrule's stand-in for TensorRT's ONNX parser. Any number of parsers may work at once.
#pragma once

#include <deque>

#include "NvInfer.h"

namespace nvonnxparser {

enum class ErrorCode : int {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE
};

/// They are accepted, and change nothing.
enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };
using OnnxParserFlags = uint32_t;

class IParserError {
 public:
  explicit IParserError(const FerruleTrtMessage& message)
      : is_unsupported_(message.is_unsupported != 0),
        node_(message.node),
        text_(message.text),
        node_name_(message.node_name),
        node_operator_(message.node_operator) {}

  ErrorCode code() const noexcept {
    if (node_ >= 0)
      return is_unsupported_ ? ErrorCode::kUNSUPPORTED_NODE : ErrorCode::kINVALID_NODE;
    return is_unsupported_ ? ErrorCode::kUNSUPPORTED_GRAPH : ErrorCode::kMODEL_DESERIALIZE_FAILED;
  }
  const char* desc() const noexcept { return text_.c_str(); }

  /// Its place in the model's graph, or -1.
  int node() const noexcept { return node_; }
  const char* nodeName() const noexcept { return node_name_.c_str(); }
  const char* nodeOperator() const noexcept { return node_operator_.c_str(); }

  const char* file() const noexcept { return "ferrule"; }
  const char* func() const noexcept { return "parse"; }
  int line() const noexcept { return 0; }

 private:
  bool is_unsupported_;
  int node_;
  std::string text_, node_name_, node_operator_;
};

class IParser : public nvinfer1::detail::Object<IParser> {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger)
      : network_(network.state_), log_(logger) {}

  /// External weights lie beside `path`. The bytes are not needed afterwards.
  bool parse(const void* model, std::size_t size, const char* path = nullptr) {
    return read(model != nullptr ? model : "", model != nullptr ? size : 0, path);
  }
  bool parseFromFile(const char* path, int /*verbosity*/) { return read(nullptr, 0, path); }
  bool supportsOperator(const char* name) const { return ferrule_trt_supports_operator(name) != 0; }

  /// Every node that is wrong has an error.
  int getNbErrors() const noexcept { return static_cast<int>(errors_.size()); }
  const IParserError* getError(int index) const noexcept {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept { errors_.clear(); }

  void setFlags(OnnxParserFlags) noexcept {}
  void setFlag(OnnxParserFlag) noexcept {}
  void clearFlag(OnnxParserFlag) noexcept {}

 private:
  friend class nvinfer1::detail::LogTo<IParser>;

  void write(const FerruleTrtMessage& message) {
    errors_.emplace_back(message);
    log_.write(message);
  }

  bool read(const void* model, std::size_t size, const char* path) {
    if (network_->model) {
      write({1, "the network holds a model already: make a new one", 1, -1, "", ""});
      return false;
    }
    network_->model = nvinfer1::detail::hold(
        ferrule_trt_parse(model, size, path, nvinfer1::detail::LogTo<IParser>(*this)));
    if (!network_->model) return false;
    network_->name = network_->model->name;
    for (int32_t i = 0; i < network_->model->tensor_count; ++i) {
      network_->tensors.emplace_back(network_->model->tensors[i]);
    }
    return true;
  }

  const std::shared_ptr<nvinfer1::INetworkDefinition::State> network_;
  const nvinfer1::detail::Log log_;
  std::deque<IParserError> errors_;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) {
  return new IParser(network, logger);
}

}  // namespace nvonnxparser
