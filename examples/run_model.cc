#include <ferrule/ferrule.h>

#include <iostream>

int main() {
  const ferrule::Session session("demo/shapes.onnx");
  const ferrule::Tensor images(ferrule::DataType::Float32, {1, 3, 256, 256});
  const auto outputs = session.run({{"images", images}});  // From any number of threads.
  std::cout << outputs[0].size() << " numbers, the first " << outputs[0].data<float>()[0] << '\n';
}
