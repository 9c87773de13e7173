#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/table.h"
#include "passes/optimize.h"
#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {

/// Builds a graph, and seeded inputs for it.
class Sketch {
 public:
  using Values = std::vector<Value*>;
  using Attributes = decltype(ops::Attributes::values);

  /// A negative size is dynamic, and the input that is fed has its magnitude there.
  Value* input(Shape shape, float range = 4) {
    Dims dims;
    for (int64_t& size : shape) {
      dims.push_back(size < 0 ? Dim::unknown() : size);
      size = std::abs(size);
    }
    return input(random_.floats(shape, -range, range), dims);
  }
  Value* input(const Tensor& tensor, std::optional<Dims> declared) {
    feeds.push_back(tensor);
    return graph.add_input("input", tensor.type(), std::move(declared));
  }

  Value* constant(Tensor tensor) { return graph.add_constant(std::move(tensor)); }
  Value* weights(Shape shape, float low = -1, float high = 1) {
    return constant(random_.floats(std::move(shape), low, high));
  }
  Value* number(float value, Shape shape = {}) {
    return constant(Tensor::from(shape, std::vector<float>(element_count(shape), value)));
  }
  Value* integers(const Shape& list) { return constant(Tensor::from({std::ssize(list)}, list)); }

  Values node(const std::string& type, Values inputs, Attributes attributes, std::size_t outputs) {
    const OpPtr op = ops::find_operator(type)({std::move(attributes), 20});
    return graph.add_node(type, op, std::move(inputs), outputs).outputs;
  }
  Value* operator()(const std::string& type, Values inputs, Attributes attributes = {}) {
    return node(type, std::move(inputs), std::move(attributes), 1)[0];
  }

  Value* add(Value* a, Value* b) { return (*this)("Add", {a, b}); }
  Value* mul(Value* a, Value* b) { return (*this)("Mul", {a, b}); }
  Value* add(Value* a, float b) { return add(a, number(b)); }
  Value* mul(Value* a, float b) { return mul(a, number(b)); }
  Value* div(Value* a, float b) { return (*this)("Div", {a, number(b)}); }
  Value* matmul(Value* a, Value* b) { return (*this)("MatMul", {a, b}); }
  Value* reshape(Value* x, const Shape& shape) { return (*this)("Reshape", {x, integers(shape)}); }
  Value* transpose(Value* x, Shape order) { return (*this)("Transpose", {x}, {{"perm", order}}); }
  Value* concat(Values parts, int64_t axis) { return (*this)("Concat", parts, {{"axis", axis}}); }
  Value* cast(Value* x, DataType to) { return (*this)("Cast", {x}, {{"to", int64_t(to)}}); }

  /// The size of an axis at run time, as a list of one.
  Value* size(Value* x, int64_t axis) {
    return (*this)("Gather", {(*this)("Shape", {x}), integers({axis})});
  }

  /// Makes `value` an output too.
  Value* keep(Value* value) {
    graph.add_output(value);
    return value;
  }

  /// Rewrites the graph that ends in `result`, expects the same outputs as before, and returns the
  /// operators that are left.
  std::string optimized(Value* result) {
    keep(result);
    graph.prune();
    return after([&] { passes::rewrite(graph); });
  }

  /// The same, with element-wise operators fused too.
  std::string fused(Value* result, passes::Target target = passes::Target::Cpu) {
    keep(result);
    graph.prune();
    return after([&] { passes::optimize(graph, target); });
  }

  Graph graph;
  std::vector<Tensor> feeds;

 private:
  std::string after(const std::function<void()>& change) {
    const std::vector<Tensor> expected = run_graph(graph, feeds);
    change();
    const std::vector<Tensor> actual = run_graph(graph, feeds);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(actual[i], expected[i])) << "output " << i << "\n" << to_string(graph);
    }
    return operator_names(graph);
  }

  Random random_{1};
};

/// The operators that are left of the graph that `build` makes. See `Sketch::optimized`.
inline std::string optimized(const std::function<Value*(Sketch&)>& build) {
  Sketch sketch;
  return sketch.optimized(build(sketch));
}

}  // namespace ferrule::testing
