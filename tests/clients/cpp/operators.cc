// Custom operators in each style that ONNX Runtime's headers offer, in the domain "test".
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>

namespace {

using Ort::Custom::CreateLiteCustomOp;
using Ort::Custom::Tensor;

/// It makes its kernel without a status, and computes with one.
Ort::Status Reverse(const Ort::Custom::Variadic& inputs, Ort::Custom::Variadic& outputs) {
  for (size_t i = 0; i < inputs.Size(); ++i) {
    const auto* const x = static_cast<const float*>(inputs[i]->DataRaw());
    std::reverse_copy(x, x + (inputs[i]->SizeInBytes() / sizeof(float)),
                      outputs.AllocateOutput<float>(i, inputs[i]->Shape()));
  }
  return Ort::Status(nullptr);
}

/// It never writes its second output.
void First(const Ort::Custom::Span<float>& x, Tensor<float>& y, Tensor<float>& /*spare*/) {
  y.Allocate({1})[0] = x[0];
}

/// Says what it is told about its node.
struct Describe {
  Describe(const OrtApi* /*api*/, const OrtKernelInfo* given) {
    const Ort::ConstKernelInfo info(given);
    text = info.GetAttribute<std::string>("text") + " since " +
           std::to_string(info.GetOperatorSinceVersion());
    const Ort::TypeInfo output = info.GetOutputTypeInfo(0);
    shape = output.GetTensorTypeAndShapeInfo().GetShape();
  }
  void Compute(const Tensor<float>& /*x*/, Tensor<std::string>& y) {
    y.SetStringOutput({text}, shape);
  }

  std::string text;
  std::vector<int64_t> shape;
};

/// Calls two built-in operators: Pad, and then one such as Clip, whose second input it omits.
struct Compose {
  Compose(const OrtApi* /*api*/, const OrtKernelInfo* given)
      : info(Ort::ConstKernelInfo(given).Copy()) {
    std::array constraints = {"T"};
    const std::array types = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT};
    const std::array<int64_t, 2> pads = {1, 0};
    const float value = 0;
    const std::array attributes = {Ort::OpAttr("mode", "reflected", 7, ORT_OP_ATTR_STRING),
                                   Ort::OpAttr("pads", pads.data(), 2, ORT_OP_ATTR_INTS),
                                   Ort::OpAttr("value", &value, 1, ORT_OP_ATTR_FLOAT)};
    pad = Ort::Op::Create(info, "Pad", "", 2, constraints.data(), types.data(), 1,
                          attributes.data(), attributes.size(), 1, 1);
    const std::string name = info.GetAttribute<std::string>("then");
    then = Ort::Op::Create(info, name.c_str(), "", 13, constraints.data(), types.data(), 1, nullptr,
                           0, 3, 1);
  }

  void Compute(OrtKernelContext* given, const Tensor<float>& x, Tensor<float>& /*y*/) {
    const Ort::KernelContext context(given);
    const Ort::AllocatorWithDefaultOptions allocator;
    const std::vector<int64_t> shape = {x.NumberOfElement() + 1};
    const Ort::Value padded = Ort::Value::CreateTensor<float>(allocator, shape.data(), 1);
    Ort::Value limit = Ort::Value::CreateTensor<float>(allocator, nullptr, 0);
    *limit.GetTensorMutableData<float>() = 2;
    const std::array<const OrtValue*, 4> inputs = {context.GetInput(0), padded, nullptr, limit};
    const std::array<OrtValue*, 2> outputs = {padded, context.GetOutput(0, shape)};
    pad.Invoke(given, &inputs[0], 1, &outputs[0], 1);
    then.Invoke(given, &inputs[1], 3, &outputs[1], 1);
  }

  Ort::KernelInfo info;
  Ort::Op pad{nullptr};
  Ort::Op then{nullptr};
};

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  if (std::getenv("TEST_FAILS_TO_REGISTER") != nullptr) throw std::runtime_error("no licence");
  constexpr const char* kCpu = "CPUExecutionProvider";
  static const std::array operators = {
      CreateLiteCustomOp("Reverse", kCpu, Reverse), CreateLiteCustomOp("First", kCpu, First),
      CreateLiteCustomOp<Describe>("Describe", kCpu), CreateLiteCustomOp<Compose>("Compose", kCpu)};
  auto* const domain = new Ort::CustomOpDomain("test");  // It must outlive every session.
  for (const OrtCustomOp* each : operators) domain->Add(each);
  Ort::UnownedSessionOptions(options).Add(*domain);
  return nullptr;
}
