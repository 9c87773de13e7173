// Custom operators that were written for ONNX Runtime, as ferrule's own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ferrule/custom_operator.h"
#include "ort/calls.h"
#include "ort/value.h"

namespace ferrule::ort {

/// Copies share the list, since a client may add to a domain that its options already have.
struct OrtCustomOpDomain {
  std::string name;
  std::shared_ptr<std::vector<const OrtCustomOp*>> operators;
  std::filesystem::path library = {};  ///< If one registered it.
};

/// Such as "com.example.Swish", or "Relu" in the default domain.
std::string qualified_type(Text domain, Text type);

/// Those for the CPU.
std::vector<CustomOperator> operators_in(const std::vector<OrtCustomOpDomain>& domains);

/// What a kernel may ask about its node, for as long as it lives.
struct OrtKernelInfo {
  std::string domain;
  std::string type;
  int since_version;
  CustomNode node;
  std::vector<OrtValue> weights;
};

/// One call of a kernel.
struct OrtKernelContext {
  const OrtKernelInfo& info;
  std::vector<OrtValue> inputs;
  std::vector<OrtValue> outputs;  ///< Each has no shape and no elements until the kernel asks.
};

}  // namespace ferrule::ort
