// A program for TensorRT 7.2. Many threads each parse one buffer and build a plan at once. Then a
// plan is loaded, and run on the program's own buffers and stream. Given a picture, it prints the
// output.
//
// usage: client MODEL THREADS [PICTURE]
#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

namespace {

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
} logger;

void check(bool succeeded, const char* what) {
  if (succeeded) return;
  std::fprintf(stderr, "%s failed\n", what);
  std::exit(1);
}

#define CUDA(call) check((call) == CUDA_SUCCESS, #call)

std::string read_file(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

std::string build_plan(const std::string& model) {
  nvinfer1::IBuilder* builder = nvinfer1::createInferBuilder(logger);
  nvinfer1::INetworkDefinition* network = builder->createNetworkV2(
      1U << static_cast<uint32_t>(nvinfer1::NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
  nvonnxparser::IParser* parser = nvonnxparser::createParser(*network, logger);
  check(parser->parse(model.data(), model.size()), "parse");

  nvinfer1::IBuilderConfig* config = builder->createBuilderConfig();
  config->setMaxWorkspaceSize(1 << 30);
  config->clearFlag(nvinfer1::BuilderFlag::kTF32);
  nvinfer1::ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  check(engine != nullptr, "buildEngineWithConfig");
  nvinfer1::IHostMemory* memory = engine->serialize();

  builder->destroy();  // TensorRT wants it last.
  network->destroy();
  engine->destroy();
  parser->destroy();
  config->destroy();
  const std::string plan(static_cast<const char*>(memory->data()), memory->size());
  memory->destroy();
  return plan;
}

size_t volume(const nvinfer1::Dims& dims) {
  return std::accumulate(dims.d, dims.d + dims.nbDims, size_t{1}, std::multiplies<size_t>());
}

std::vector<float> run_plan(const std::string& plan, const std::string& rgb) {
  nvinfer1::IRuntime* runtime = nvinfer1::createInferRuntime(logger);
  nvinfer1::ICudaEngine* engine = runtime->deserializeCudaEngine(plan.data(), plan.size(), nullptr);
  check(engine != nullptr && engine->getNbBindings() == 2, "deserializeCudaEngine");
  nvinfer1::IExecutionContext* context = engine->createExecutionContext();

  std::vector<float> input(volume(engine->getBindingDimensions(0)));
  std::vector<float> output(volume(engine->getBindingDimensions(1)));
  check(rgb.size() == input.size(), "reading the picture");
  for (size_t i = 0; i < rgb.size(); ++i) {
    input[i % 3 * (rgb.size() / 3) + i / 3] = static_cast<unsigned char>(rgb[i]) / 255.F;
  }

  CUstream stream = nullptr;
  CUdeviceptr buffers[2] = {};
  CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CUDA(cuMemAlloc(&buffers[0], input.size() * sizeof(float)));
  CUDA(cuMemAlloc(&buffers[1], output.size() * sizeof(float)));
  void* bindings[] = {reinterpret_cast<void*>(buffers[0]), reinterpret_cast<void*>(buffers[1])};
  CUDA(cuMemcpyHtoDAsync(buffers[0], input.data(), input.size() * sizeof(float), stream));
  check(context->enqueueV2(bindings, stream, nullptr), "enqueueV2");
  CUDA(cuMemcpyDtoHAsync(output.data(), buffers[1], output.size() * sizeof(float), stream));
  CUDA(cuStreamSynchronize(stream));
  CUDA(cuStreamDestroy(stream));
  for (const CUdeviceptr buffer : buffers) CUDA(cuMemFree(buffer));

  runtime->destroy();
  engine->destroy();  // And the context is left to the exit.
  return output;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string model = read_file(argv[1]);
  std::vector<std::string> plans(std::atoi(argv[2]));
  std::vector<std::thread> threads;
  for (std::string& plan : plans) threads.emplace_back([&] { plan = build_plan(model); });
  for (std::thread& thread : threads) thread.join();
  check(std::all_of(plans.begin(), plans.end(),
                    [&](const std::string& plan) { return plan == plans[0]; }),
        "comparing the plans");
  if (argc == 3) return 0;

  CUcontext context = nullptr;
  CUDA(cuInit(0));
  CUDA(cuDevicePrimaryCtxRetain(&context, 0));
  CUDA(cuCtxPushCurrent(context));
  for (const float value : run_plan(plans[0], read_file(argv[3]))) std::printf("%g ", value);
  std::printf("\n");
  CUDA(cuCtxPopCurrent(&context));
  CUDA(cuDevicePrimaryCtxRelease(0));
}
