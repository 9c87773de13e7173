#include <ferrule/ferrule.h>

#include <cmath>
#include <iostream>

ferrule::CustomKernel make_sigmoid(ferrule::CustomNode& node) {
  node.outputs[0].shape = node.inputs[0].shape;  // Optional. It helps the nodes that follow.
  return [slope = node.attribute("slope", 1.0F)](std::span<const ferrule::Tensor> inputs) {
    ferrule::Tensor y = inputs[0].clone();
    for (float& value : y.data<float>()) value = 1 / (1 + std::exp(-slope * value));
    return std::vector{y};
  };
}

int main() {
  const ferrule::Session session("demo/shapes.onnx", {.operators = {{"Sigmoid", make_sigmoid}}});

  const ferrule::Tensor images(ferrule::DataType::Float32, {1, 3, 256, 256});
  const auto outputs = session.run({{"images", images}});
  std::cout << outputs[0].size() << " numbers, the first " << outputs[0].data<float>()[0] << '\n';
}
