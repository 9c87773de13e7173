// Domains of custom operators, and the calls from ferrule into them.
#include <algorithm>
#include <map>

#include "ort/api.h"
#include "ort/custom.h"
#include "ort/options.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

// The versions of OrtCustomOp that brought its later members.
constexpr uint32_t kOptionalSince = 8;
constexpr uint32_t kVariadicSince = 14;
constexpr uint32_t kStatusSince = 16;
constexpr uint32_t kVersionsSince = 17;

// An operator may have either without the other, as those of the "lite" interface do.
bool creates_with_status(const OrtCustomOp& op) {
  return op.version >= kStatusSince && op.CreateKernelV2 != nullptr;
}
bool computes_with_status(const OrtCustomOp& op) {
  return op.version >= kStatusSince && op.KernelComputeV2 != nullptr;
}

bool has_versions(const OrtCustomOp& op) {
  return op.version >= kVersionsSince && op.GetStartVersion != nullptr &&
         op.GetEndVersion != nullptr;
}

/// Of the operator's domain.
int first_version(const OrtCustomOp& op) { return has_versions(op) ? op.GetStartVersion(&op) : 1; }

/// The inputs or the outputs that an operator declares.
struct Parameters {
  std::vector<DataType> types;  ///< Undefined takes any.
  std::vector<Presence> presence;
  bool is_homogeneous = true;  ///< Whether the variadic ones share a type.

  bool is_variadic() const { return !types.empty() && presence.back() == Presence::Variadic; }
  DataType type_at(size_t index) const { return types[std::min(index, types.size() - 1)]; }
};

Parameters parameters_of(const OrtCustomOp& op, bool of_inputs) {
  const auto presence =
      of_inputs ? &OrtCustomOp::GetInputCharacteristic : &OrtCustomOp::GetOutputCharacteristic;
  const auto homogeneity = of_inputs ? &OrtCustomOp::GetVariadicInputHomogeneity
                                     : &OrtCustomOp::GetVariadicOutputHomogeneity;
  Parameters found;
  const size_t count = (of_inputs ? op.GetInputTypeCount : op.GetOutputTypeCount)(&op);
  for (size_t i = 0; i < count; ++i) {
    found.types.push_back(to_data_type((of_inputs ? op.GetInputType : op.GetOutputType)(&op, i)));
    const bool says = op.version >= kOptionalSince && op.*presence != nullptr;
    found.presence.push_back(says ? (op.*presence)(&op, i) : Presence::Required);
  }
  if (found.is_variadic() && op.version >= kVariadicSince && op.*homogeneity != nullptr) {
    found.is_homogeneous = (op.*homogeneity)(&op) != 0;
  }
  return found;
}

std::string count_mismatch(const Parameters& declared, size_t count, Text what) {
  if (declared.is_variadic() || count <= declared.types.size()) return {};
  return joined("expected at most ", declared.types.size(), " ", what, ", got ", count);
}

/// Why the operator does not serve the node. Empty if it does.
std::string mismatch(const OrtCustomOp& op, const CustomNode& node) {
  if (has_versions(op) &&
      (node.version < op.GetStartVersion(&op) || node.version > op.GetEndVersion(&op))) {
    return joined("its operator is not for version ", node.version, " of the domain");
  }
  const Parameters inputs = parameters_of(op, true);
  const Parameters outputs = parameters_of(op, false);
  for (const std::string& cause : {count_mismatch(inputs, node.inputs.size(), "inputs"),
                                   count_mismatch(outputs, node.outputs.size(), "outputs")}) {
    if (!cause.empty()) return cause;
  }
  if (inputs.is_variadic() && op.version >= kVariadicSince &&
      op.GetVariadicInputMinArity != nullptr) {
    const int64_t least = std::ssize(inputs.types) - 1 + op.GetVariadicInputMinArity(&op);
    if (std::ssize(node.inputs) < least) {
      return joined("expected at least ", least, " inputs, got ", node.inputs.size());
    }
  }
  for (size_t i = 0; i < std::max(inputs.types.size(), node.inputs.size()); ++i) {
    const DataType given = i < node.inputs.size() ? node.inputs[i].type : DataType::Undefined;
    DataType expected = inputs.type_at(i);
    if (i >= inputs.types.size() && expected == DataType::Undefined && inputs.is_homogeneous) {
      expected = node.inputs[i - 1].type;
    }
    if (given == DataType::Undefined) {
      const bool is_required = i < inputs.types.size() && inputs.presence[i] == Presence::Required;
      if (is_required) return joined("input ", i, " is missing");
    } else if (expected != DataType::Undefined && given != expected) {
      return joined("input ", i, ": expected ", describe(expected), ", got ", describe(given));
    }
  }
  return {};
}

/// An output of any type has that of the last input of any type. Only the model can tell the types
/// of variadic outputs that differ.
void set_output_types(const OrtCustomOp& op, CustomNode& node) {
  const Parameters inputs = parameters_of(op, true);
  const Parameters outputs = parameters_of(op, false);
  DataType of_any = DataType::Undefined;
  for (size_t i = 0; i < std::min(inputs.types.size(), node.inputs.size()); ++i) {
    const DataType given = node.inputs[i].type;
    if (inputs.types[i] == DataType::Undefined && given != DataType::Undefined) of_any = given;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const bool may_differ = !outputs.is_homogeneous && i + 1 >= outputs.types.size();
    DataType type = outputs.type_at(i);
    if (type == DataType::Undefined && !may_differ) type = of_any;
    if (type != DataType::Undefined) node.outputs[i].type = type;
  }
}

class LibraryKernel {
 public:
  LibraryKernel(const std::string& domain, const OrtCustomOp& op, const CustomNode& node)
      : op_(op),
        info_{domain, op.GetName(&op), first_version(op), node},
        declared_outputs_(parameters_of(op, false)),
        destroy_(op.KernelDestroy) {
    for (const Tensor& weight : node.weights) {
      info_.weights.push_back(weight ? to_value(weight) : OrtValue());
    }
    if (creates_with_status(op)) {
      throw_if_failed(op.CreateKernelV2(&op, &api_table(), &info_, &state_));
    } else {
      state_ = op.CreateKernel(&op, &api_table(), &info_);
    }
  }
  LibraryKernel(const LibraryKernel&) = delete;
  LibraryKernel& operator=(const LibraryKernel&) = delete;
  ~LibraryKernel() {
    if (destroy_ != nullptr) destroy_(state_);
  }

  std::vector<Tensor> compute(std::span<const Tensor> inputs) {
    OrtKernelContext context{info_};
    for (const Tensor& input : inputs)
      context.inputs.push_back(input ? to_value(input) : OrtValue());
    for (const TensorInfo& output : info_.node.outputs) context.outputs.push_back({output.type});
    // A kernel may write the outputs that it declares without asking which the node has.
    for (size_t i = context.outputs.size(); i < declared_outputs_.types.size(); ++i) {
      context.outputs.push_back({declared_outputs_.types[i]});
    }
    if (computes_with_status(op_)) {
      throw_if_failed(op_.KernelComputeV2(state_, &context));
    } else {
      op_.KernelCompute(state_, &context);
    }
    std::vector<Tensor> outputs;
    for (const OrtValue& output : std::span(context.outputs).first(info_.node.outputs.size())) {
      outputs.push_back(output.numbers || output.strings ? to_tensor(output) : Tensor());
    }
    return outputs;
  }

 private:
  const OrtCustomOp& op_;
  OrtKernelInfo info_;
  const Parameters declared_outputs_;
  void (*const destroy_)(void*);  // A client may free its operator before its session.
  void* state_ = nullptr;
};

/// Operators of one name differ in their types or versions.
CustomKernel kernel_for(const std::string& domain, std::span<const OrtCustomOp* const> overloads,
                        CustomNode& node) {
  const auto fit = std::ranges::find_if(
      overloads, [&](const OrtCustomOp* op) { return mismatch(*op, node).empty(); });
  if (fit == overloads.end()) invalid(mismatch(*overloads.front(), node));
  set_output_types(**fit, node);
  return [kernel = std::make_shared<LibraryKernel>(domain, **fit, node)](
             std::span<const Tensor> inputs) { return kernel->compute(inputs); };
}

bool is_for_cpu(const OrtCustomOp& op) {
  const char* const provider =
      op.GetExecutionProviderType != nullptr ? op.GetExecutionProviderType(&op) : nullptr;
  return provider == nullptr || Text(provider) == "CPUExecutionProvider";
}

}  // namespace

std::string qualified_type(Text domain, Text type) {
  return domain.empty() || domain == "ai.onnx" ? std::string(type) : joined(domain, ".", type);
}

std::vector<CustomOperator> operators_in(const std::vector<OrtCustomOpDomain>& domains) {
  struct Overloads {
    const OrtCustomOpDomain* domain;
    std::vector<const OrtCustomOp*> all;
  };
  std::map<std::string, Overloads> by_type;
  for (const OrtCustomOpDomain& domain : domains) {
    for (const OrtCustomOp* op : *domain.operators) {
      if (!is_for_cpu(*op)) continue;
      const std::string type = qualified_type(domain.name, op->GetName(op));
      by_type.try_emplace(type, Overloads{&domain}).first->second.all.push_back(op);
    }
  }
  std::vector<CustomOperator> operators;
  for (const auto& [type, overloads] : by_type) {
    const auto make = [domain = overloads.domain->name, all = overloads.all](CustomNode& node) {
      return kernel_for(domain, all, node);
    };
    operators.push_back({type, make, overloads.domain->library});
  }
  return operators;
}

void CreateCustomOpDomain(Text name, OrtCustomOpDomain*& out) {
  out =
      new OrtCustomOpDomain{std::string(name), std::make_shared<std::vector<const OrtCustomOp*>>()};
}

void CustomOpDomain_Add(OrtCustomOpDomain& domain, const OrtCustomOp& op) {
  if (op.GetName == nullptr || op.GetName(&op) == nullptr) invalid("the operator has no name");
  if (op.version > kApiVersion) {
    unsupported(op.GetName(&op), " was built for version ", op.version,
                " of ONNX Runtime's C interface, and ferrule serves those up to ", kApiVersion);
  }
  if (op.GetInputTypeCount == nullptr || op.GetOutputTypeCount == nullptr ||
      (op.CreateKernel == nullptr && !creates_with_status(op)) ||
      (op.KernelCompute == nullptr && !computes_with_status(op))) {
    invalid(op.GetName(&op), " lacks a function that every operator must have");
  }
  domain.operators->push_back(&op);
}

void AddCustomOpDomain(OrtSessionOptions& options, OrtCustomOpDomain& domain) {
  options.domains.push_back(domain);
}

}  // namespace ferrule::ort
