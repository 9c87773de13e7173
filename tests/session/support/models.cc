#include "session/support/models.h"

#include <algorithm>
#include <random>

#include "support/model_builder.h"

namespace ferrule::testing {

Tensor noise(Shape shape, unsigned seed) {
  Tensor tensor = Tensor::uninitialized(DataType::Float32, std::move(shape));
  std::minstd_rand engine(seed + 1);
  std::uniform_real_distribution<float> distribution(-1, 1);
  for (float& value : tensor.data<float>()) value = distribution(engine);
  return tensor;
}

Bytes network() {
  ModelBuilder model;
  unsigned seed = 0;
  const auto weights = [&](Shape shape) {
    Tensor tensor = noise(std::move(shape), seed++);
    for (float& value : tensor.data<float>()) value /= 4;
    return model.constant(tensor);
  };
  const Attribute same_size("pads", Shape{1, 1, 1, 1});

  std::string x = model.input("x", DataType::Float32, {"batch", 3, "height", "width"});
  x = model.node("Conv", {x, weights({32, 3, 3, 3}), weights({32})}, {same_size});
  x = model.node("Mul", {x, model.node("Sigmoid", {x})});
  model.named_node("Split", {x, model.integers({16, 16})}, {"left", "right"}, {{"axis", 1}});
  x = model.node("Conv", {"right", weights({16, 16, 3, 3})}, {same_size});
  x = model.node("Concat", {"left", model.node("Add", {x, "right"})}, {{"axis", 1}});
  x = model.node("Conv", {x, weights({32, 1, 3, 3})}, {same_size, {"group", 32}});
  const std::string scales = model.constant(Tensor::from<float>({4}, {1, 1, 2, 2}));
  model.output(model.node("Resize", {x, "", scales}));
  model.output(model.node("GlobalAveragePool", {x}));

  x = model.node("MaxPool", {x},
                 {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{4, 4}}, same_size});
  x = model.node("Reshape", {x, model.integers({0, 32, -1})});
  const std::string tokens = model.node("Transpose", {x}, {{"perm", Shape{0, 2, 1}}});
  const std::string queries = model.node("MatMul", {tokens, weights({32, 32})});
  x = model.node("Softmax", {model.node("MatMul", {queries, x})});
  x = model.node("MatMul", {x, tokens});
  model.output(model.node("LayerNormalization", {x, weights({32}), weights({32})}));
  return model.bytes();
}

Feeds picture(unsigned seed, std::int64_t height, std::int64_t width, std::int64_t batch) {
  return {{"x", noise({batch, 3, height, width}, seed)}};
}

Bytes balloon() {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {1});
  const std::string large = model.node("Expand", {x, model.input("shape", DataType::Int64, {2})});
  model.output(model.node("ReduceMax", {model.node("Concat", {large, large}, {{"axis", 0}})}));
  return model.bytes();
}

Feeds inflate_to(std::int64_t mebibytes) {
  constexpr std::int64_t kRow = 1024;
  const std::int64_t rows = std::max<std::int64_t>((mebibytes << 20) / 2 / 4 / kRow, 1);
  return {{"x", Tensor::from<float>({1}, {7})}, {"shape", Tensor::from({2}, Shape{rows, kRow})}};
}

bool same_results(const Results& a, const Results& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.type() == y.type() && x.shape() == y.shape() &&
           std::ranges::equal(x.bytes(), y.bytes());
  });
}

}  // namespace ferrule::testing
