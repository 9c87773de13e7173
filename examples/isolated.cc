#include <ferrule/ferrule.h>

#include <iostream>

int main() {
  const ferrule::Device device = ferrule::Session::isolated_device("auto");
  const ferrule::Session session("demo/shapes.onnx", {.device = device, .isolate = true});
  const ferrule::Tensor images(ferrule::DataType::Float32, {1, 3, 256, 256});
  try {
    session.run({{"images", images}}, {.timeout = std::chrono::seconds(60)});
  } catch (const ferrule::Error& error) {
    if (error.code() != ferrule::ErrorCode::WorkerCrashed) throw;
    std::cerr << error.what() << '\n';  // The next run starts another worker.
  }
  std::cout << "ran on " << device.name() << " in process " << session.worker_pid().value() << '\n';
}
