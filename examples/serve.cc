// One session that answers several threads, each from its own buffer and within a time limit.

#include <ferrule/ferrule.h>

#include <chrono>
#include <future>
#include <iostream>
#include <vector>

namespace {

ferrule::Tensor answer(const ferrule::Session& session, const std::vector<float>& pixels) {
  const auto images =
      ferrule::Tensor::view(ferrule::DataType::Float32, {1, 3, 256, 256}, pixels.data());
  return session.run({{"images", images}}, {.timeout = std::chrono::minutes(5)})[0];
}

}  // namespace

int main() {
  const ferrule::Session session("demo/shapes.onnx", {.device = ferrule::Device::cpu(2)});
  for (const ferrule::TensorInfo& input : session.info().inputs) {
    std::cout << input.name << ": " << ferrule::describe(input) << '\n';
  }

  std::vector<std::future<ferrule::Tensor>> answers;
  for (const float grey : {0.0f, 0.5f, 1.0f}) {
    const std::vector<float> pixels(3 * 256 * 256, grey);
    answers.push_back(std::async(std::launch::async, answer, session, pixels));
  }
  for (auto& future : answers) std::cout << future.get().size() << " numbers\n";

  try {
    session.run({{"images", ferrule::Tensor(ferrule::DataType::UInt8, {256, 256, 3})}});
  } catch (const ferrule::Error& error) {
    std::cout << error.what() << '\n';  // The input's name, what was expected and what came.
  }
}
