// A program for ONNX Runtime's C++ header, linked against the real library. It runs a picture
// through a model, plainly and then with a binding, and prints both outputs.
//
// usage: client MODEL PICTURE cpu|cuda|tensorrt|directml
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

namespace {

// In this order, the environment goes before the session.
Ort::Session session(nullptr);
Ort::Env env(ORT_LOGGING_LEVEL_WARNING, "client");

/// Returns the name of the provider's memory.
const char* add_provider(Ort::SessionOptions& options, const std::string& provider) try {
  if (provider == "cuda") options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions());
  if (provider == "tensorrt") options.AppendExecutionProvider_TensorRT({});
  if (provider == "directml") options.AppendExecutionProvider("DML");
  return provider == "cpu" ? "Cpu" : provider == "directml" ? "DML" : "Cuda";
} catch (const Ort::Exception& error) {
  std::fprintf(stderr, "staying on the CPU: %s\n", error.what());
  return "Cpu";
}

/// From RGB bytes to planes of floats.
std::vector<float> read_picture(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<unsigned char> rgb(std::istreambuf_iterator<char>(file), {});
  std::vector<float> planes(rgb.size());
  for (size_t i = 0; i < rgb.size(); ++i) planes[i % 3 * (rgb.size() / 3) + i / 3] = rgb[i] / 255.F;
  return planes;
}

void print(const Ort::Value& tensor) {
  const float* const values = tensor.GetTensorData<float>();
  const size_t count = tensor.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) std::printf("%g ", values[i]);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  const Ort::MemoryInfo device(add_provider(options, argv[3]), OrtDeviceAllocator, 0,
                               OrtMemTypeDefault);
  session = Ort::Session(env, argv[1], options);

  const std::string input_name = session.GetInputNames().at(0);
  const std::string output_name = session.GetOutputNames().at(0);
  const char* const names[] = {input_name.c_str(), output_name.c_str()};
  const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::vector<float> picture = read_picture(argv[2]);
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input =
      Ort::Value::CreateTensor(host, picture.data(), picture.size(), shape.data(), shape.size());
  const auto outputs = session.Run({}, &names[0], &input, 1, &names[1], 1);
  print(outputs[0]);

  // Now into a tensor in the provider's memory, and from there to the host.
  const auto output_shape = outputs[0].GetTensorTypeAndShapeInfo().GetShape();
  const auto output_from = [&](OrtAllocator* allocator) {
    return Ort::Value::CreateTensor<float>(allocator, output_shape.data(), output_shape.size());
  };
  const Ort::Allocator allocator(session, device);
  Ort::Value bound = output_from(allocator);
  Ort::IoBinding binding(session);
  binding.BindInput(names[0], input);
  binding.BindOutput(names[1], bound);
  session.Run({}, binding);
  if (device.GetDeviceType() != OrtMemoryInfoDeviceType_CPU) {
    Ort::Value copy = output_from(Ort::AllocatorWithDefaultOptions());
    const OrtValue* const source = bound;
    OrtValue* const target = copy;
    Ort::ThrowOnError(Ort::GetApi().CopyTensors(env, &source, &target, nullptr, 1));
    bound = std::move(copy);
  }
  print(bound);
}
