// Small networks of the kinds that tests/models has at full size. Each runs wholly on the device.
#include <cmath>

#include "gpu/drivers.h"
#include "gpu/trial.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

class Network : public GpuTrial {
 public:
  Network() : GpuTrial(7) {}

  std::string conv(const std::string& x, int64_t from, int64_t to, int64_t side = 1,
                   int64_t stride = 1, int64_t groups = 1) {
    const Shape shape = {to, from / groups, side, side};
    const float size = 2 / std::sqrt(static_cast<float>(shape[1] * side * side));
    return node("Conv", {x, weights(shape, size), weights({to})},
                {{"pads", Shape(4, side / 2)}, {"strides", Shape(2, stride)}, {"group", groups}});
  }

  std::string linear(const std::string& x, int64_t from, int64_t to) {
    const float size = 2 / std::sqrt(static_cast<float>(from));
    return node("Add", {node("MatMul", {x, weights({from, to}, size)}), weights({to})});
  }

  std::string silu(const std::string& x) { return node("Mul", {x, node("Sigmoid", {x})}); }

  std::string reshape(const std::string& x, const Shape& shape) {
    return node("Reshape", {x, integers(shape)});
  }

  std::string transpose(const std::string& x, const Shape& order) {
    return node("Transpose", {x}, {{"perm", order}});
  }

  std::string join(const Names& parts, int axis) { return node("Concat", parts, {{"axis", axis}}); }

  /// A transformer's layer on [batch, length, 32], with two heads.
  std::string encode(const std::string& x, const std::string& mask = {}) {
    const auto heads = [&](const Shape& order) {
      return transpose(reshape(linear(x, 32, 32), {0, 0, 2, 16}), order);
    };
    const auto normalize = [&](const std::string& a, const std::string& b) {
      return node("LayerNormalization", {node("Add", {a, b}), weights({32}), weights({32})});
    };
    std::string scores = node("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
    scores = node("Div", {scores, scalar(4)});
    if (!mask.empty()) scores = node("Add", {scores, mask});
    const std::string mixed = node("MatMul", {node("Softmax", {scores}), heads({0, 2, 1, 3})});
    const std::string y =
        normalize(x, linear(reshape(transpose(mixed, {0, 2, 1, 3}), {0, 0, 32}), 32, 32));
    return normalize(y, linear(node("Gelu", {linear(y, 32, 64)}), 64, 32));
  }

  void check_wholly_on_device() const {
    std::set<std::string> kernels;
    check(kernels, 1e-4F);
    EXPECT_FALSE(kernels.contains("copy (host)"));
  }
};

TEST(GpuNetworks, Classifier) {
  Network n;
  std::string x = n.node("Relu", {n.conv(n.feed(n.random.floats({2, 3, 24, 24})), 3, 8, 7, 2)});
  x = n.node("MaxPool", {x},
             {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}});
  const auto relu6 = [&](const std::string& y) {
    return n.node("Clip", {y, n.scalar(0), n.scalar(6)});
  };
  const std::string wide = relu6(n.conv(relu6(n.conv(x, 8, 24)), 24, 24, 3, 1, 24));
  x = n.node("Add", {x, n.conv(wide, 24, 8)});
  x = n.node("Relu", {n.node("Add", {n.conv(x, 8, 16, 3, 2), n.conv(x, 8, 16, 1, 2)})});
  n.output(n.linear(n.node("Flatten", {n.node("GlobalAveragePool", {x})}), 16, 10));
  n.check_wholly_on_device();
}

TEST(GpuNetworks, Detector) {
  Network n;
  const std::string x = n.silu(n.conv(n.feed(n.random.floats({1, 3, 16, 16})), 3, 16, 3, 2));
  n.named_node("Split", {x}, {"left", "right"}, {{"axis", 1}, {"num_outputs", 2}});
  const std::string inner = n.node("Add", {"right", n.silu(n.conv("right", 8, 8, 3))});
  const std::string fine = n.silu(n.conv(n.join({"left", "right", inner}, 1), 24, 16));
  const std::string small = n.silu(n.conv(fine, 16, 8, 3, 2));
  const std::string pooled =
      n.node("MaxPool", {small}, {{"kernel_shape", Shape{5, 5}}, {"pads", Shape(4, 2)}});
  const std::string coarse = n.join({small, pooled}, 1);
  const std::string scales = n.constant(Tensor::from<float>({4}, {1, 1, 2, 2}));
  const std::string both = n.join({n.node("Resize", {coarse, "", scales}), fine}, 1);
  const std::string all = n.join({n.reshape(n.conv(both, 32, 19), {1, 19, -1}),
                                  n.reshape(n.conv(coarse, 16, 19), {1, 19, -1})},
                                 2);
  n.named_node("Split", {all, n.integers({16, 3})}, {"bins", "scores"}, {{"axis", 1}});
  const std::string shares = n.node(
      "Softmax", {n.transpose(n.reshape("bins", {1, 4, 4, 80}), {0, 2, 1, 3})}, {{"axis", 1}});
  const std::string sides = n.reshape(n.conv(shares, 4, 1), {1, 4, 80});
  n.output(
      n.join({n.node("Sub", {n.weights({1, 4, 80}), sides}), n.node("Sigmoid", {"scores"})}, 1));
  n.check_wholly_on_device();
}

TEST(GpuNetworks, DetectionTransformer) {
  Network n;
  const std::string map = n.conv(n.feed(n.random.floats({1, 3, 24, 24})), 3, 32, 4, 4);
  const std::string memory = n.encode(n.transpose(n.reshape(map, {1, 32, 49}), {0, 2, 1}));
  const std::string best =
      n.node("ReduceMax", {n.linear(memory, 32, 5), n.integers({2})}, {{"keepdims", 0}});
  n.named_node("TopK", {best, n.integers({6})}, {"scores", "places"});
  const std::string queries = n.node("Gather", {n.reshape(memory, {49, 32}), "places"});
  const std::string points = n.node("Tanh", {n.reshape(n.linear(queries, 32, 8), {1, 6, 4, 2})});
  const std::string values = n.reshape(n.transpose(memory, {0, 2, 1}), {1, 32, 7, 7});
  const std::string shares = n.node("Softmax", {n.linear(queries, 32, 4)});
  const std::string sampled = n.node("Mul", {n.node("GridSample", {values, points}), shares});
  n.output(n.node("ReduceSum", {sampled, n.integers({3})}));
  n.output(n.node("Cast", {n.node("Mod", {"places", n.integers({7})})}, {{"to", 1}}));
  n.check_wholly_on_device();
}

TEST(GpuNetworks, TextEncoderOfAnyLength) {
  Network n;
  const std::string words = n.input("words", DataType::Int64, {"batch", "length"});
  const std::string present = n.input("present", DataType::Int64, {"batch", "length"});
  const std::string length = n.node("Shape", {words}, {{"start", 1}});
  const std::string positions = n.node("Slice", {n.weights({40, 32}), n.integers({0}), length});
  const std::string absent = n.node("Sub", {n.scalar(1), n.node("Cast", {present}, {{"to", 1}})});
  const std::string mask =
      n.node("Mul", {n.node("Unsqueeze", {absent, n.integers({1, 2})}), n.scalar(-1e30F)});
  const std::string x = n.node("Add", {n.node("Gather", {n.weights({50, 32}), words}), positions});
  n.output(n.encode(n.encode(x, mask), mask));

  for (const auto& driver : gpu_drivers()) {
    runtime::Runner runner(n.plan_on(driver), 0);
    for (const Shape& shape : {Shape{1, 5}, {2, 33}, {2, 33}, {1, 1}, {1, 5}}) {
      n.inputs = {Tensor(DataType::Int64, shape), Tensor(DataType::Int64, shape)};
      for (int64_t& word : n.inputs[0].data<int64_t>()) word = n.random.integer(0, 49);
      for (int64_t& flag : n.inputs[1].data<int64_t>()) flag = n.random.integer(0, 1);
      for (int64_t row = 0; row < shape[0]; ++row) n.inputs[1].data<int64_t>()[row * shape[1]] = 1;
      EXPECT_TRUE(is_close(runner.run(n.inputs, {})[0], n.expected()[0], 1e-4F));
    }
  }
  n.check_wholly_on_device();
}

}  // namespace
}  // namespace ferrule::testing
