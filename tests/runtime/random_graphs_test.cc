// Random graphs of the nodes whose layouts the binder has to agree, against the plain kernels.
#include "onnx/import.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

/// Grows a model a node at a time, on tensors of rank 4 whose sizes it keeps track of.
class RandomModel {
 public:
  explicit RandomModel(unsigned seed) : random_(seed) {
    input = random_.floats({random_.integer(1, 2), random_.pick({1, 3, 8, 17}),
                            random_.integer(1, 6), random_.integer(1, 6)});
    add(random_.flip() ? model.input("x", input)
                       : model.input("x", DataType::Float32, {"n", "c", "h", "w"}),
        input.shape());
    for (int64_t nodes = random_.integer(2, 16); nodes > 0; --nodes) {
      using M = RandomModel;
      const auto grow = random_.pick({&M::transpose, &M::reshape, &M::slice, &M::expand, &M::split,
                                      &M::concat, &M::concat, &M::concat, &M::conv, &M::conv,
                                      &M::unary, &M::binary, &M::softmax});
      const Item x = recent();
      if (element_count(x.shape) < 2000) (this->*grow)(x);
    }
    model.output(items_.back().name);
    for (int64_t more = random_.integer(0, 3); more > 0; --more) model.output(recent().name);
  }

  ModelBuilder model;
  Tensor input;

 private:
  struct Item {
    std::string name;
    Shape shape;
  };

  void add(std::string name, Shape shape) { items_.push_back({std::move(name), std::move(shape)}); }

  int64_t any_axis() { return random_.integer(0, 3); }

  Item recent() {
    const int64_t last = std::ssize(items_) - 1;
    return items_[std::max(random_.integer(0, last), random_.integer(0, last))];
  }

  /// Any value whose sizes are those of `x` wherever `may_differ(axis, size)` is false.
  template <class MayDiffer>
  Item partner(const Item& x, const MayDiffer& may_differ) {
    std::vector<Item> fitting;
    for (const Item& item : items_) {
      bool fits = true;
      for (int64_t axis = 0; axis < 4; ++axis) {
        fits = fits && (item.shape[axis] == x.shape[axis] || may_differ(axis, item.shape[axis]));
      }
      if (fits) fitting.push_back(item);
    }
    return fitting[random_.integer(0, std::ssize(fitting) - 1)];
  }

  void transpose(const Item& x) {
    Shape permutation = {0, 1, 2, 3};
    for (int64_t i = 1; i < 4; ++i) std::swap(permutation[i], permutation[random_.integer(0, i)]);
    Shape shape;
    for (const int64_t axis : permutation) shape.push_back(x.shape[axis]);
    add(model.node("Transpose", {x.name}, {{"perm", permutation}}), shape);
  }

  void reshape(const Item& x) {
    Shape shape = x.shape;
    const int64_t from = any_axis();
    const int64_t factor = shape[from] % 2 == 0 && random_.flip() ? 2 : shape[from];
    if (factor == 0) return;
    shape[from] /= factor;
    shape[any_axis()] *= factor;
    add(model.node("Reshape", {x.name, model.integers(shape)}, {{"allowzero", 1}}), shape);
  }

  void slice(const Item& x) {
    const int64_t axis = any_axis();
    const int64_t size = x.shape[axis];
    if (size == 0) return;
    const int64_t step = random_.pick({1, 1, 2, -1, -2});
    const int64_t start = random_.integer(0, size - 1);
    Shape shape = x.shape;
    shape[axis] = ceil_divide(step > 0 ? size - start : start + 1, std::abs(step));
    add(model.node("Slice", {x.name, model.integers({start}),
                             model.integers({step > 0 ? INT64_MAX : INT64_MIN}),
                             model.integers({axis}), model.integers({step})}),
        shape);
  }

  void expand(const Item& x) {
    Shape shape = x.shape;
    for (int64_t& size : shape) size = size == 1 ? random_.integer(1, 3) : size;
    add(model.node("Expand", {x.name, model.integers(shape)}), shape);
  }

  /// A part is empty now and then.
  void split(const Item& x) {
    const int64_t axis = random_.flip() ? 1 : any_axis();
    const int64_t size = x.shape[axis];
    const int64_t first = random_.flip() ? size / 2 : random_.integer(0, size);
    const std::string stem = "part" + std::to_string(items_.size());
    const Names parts = {stem + "a", stem + "b"};
    model.named_node("Split", {x.name, model.integers({first, size - first})}, parts,
                     {{"axis", axis}});
    for (const std::string& part : parts) {
      add(part, x.shape);
      items_.back().shape[axis] = part == parts[0] ? first : size - first;
    }
  }

  void concat(const Item& x) {
    const int64_t along = random_.flip() ? 1 : any_axis();
    Names parts = {x.name};
    Shape shape = x.shape;
    for (int64_t more = random_.integer(0, 2); more > 0; --more) {
      const Item other = partner(x, [&](int64_t axis, int64_t) { return axis == along; });
      parts.insert(random_.flip() ? parts.begin() : parts.end(), other.name);
      shape[along] += other.shape[along];
    }
    add(model.node("Concat", parts, {{"axis", along}}), shape);
  }

  void conv(const Item& x) {
    const int64_t channels = x.shape[1];
    if (channels == 0 || channels > 64 || x.shape[2] == 0 || x.shape[3] == 0) return;
    const int64_t groups = random_.pick<int64_t>({1, 1, channels});
    const int64_t side = random_.pick({1, 3});
    Shape shape = x.shape;
    if (groups == 1 && random_.flip()) shape[1] = random_.pick({1, 4, 19});
    const int64_t depth = side * channels / groups;
    const float bound = 1.0F / static_cast<float>(depth);
    const Tensor weights = random_.floats({shape[1], channels / groups, side, side}, -bound, bound);
    const Names inputs = {x.name, model.constant(weights),
                          model.constant(random_.floats({shape[1]}))};
    add(model.node("Conv", inputs, {{"pads", Shape(4, side / 2)}, {"group", groups}}), shape);
  }

  void unary(const Item& x) {
    add(model.node(random_.pick({"Relu", "Sigmoid", "Neg", "Identity"}), {x.name}), x.shape);
  }

  void binary(const Item& x) {
    Names inputs = {x.name, partner(x, [](int64_t, int64_t size) { return size == 1; }).name};
    if (random_.flip()) std::swap(inputs[0], inputs[1]);
    add(model.node(random_.pick({"Add", "Add", "Sub", "Mul", "Max"}), inputs), x.shape);
  }

  void softmax(const Item& x) {
    add(model.node("Softmax", {x.name}, {{"axis", any_axis()}}), x.shape);
  }

  Random random_;
  std::vector<Item> items_;
};

FERRULE_DEVICE_SUITE(RandomGraphs);

TEST_P(RandomGraphs, GiveWhatThePlainKernelsGive) {
  const Device shared = device();
  for (unsigned seed = 0; seed < 1000; ++seed) {
    const RandomModel random(seed);
    const std::vector<std::byte> bytes = random.model.bytes();
    const Graph graph = onnx::import_model(bytes, {}).graph;
    const Session session = load(bytes, {.device = shared, .optimize = seed % 4 != 0});
    // The second run finds the first one's values in the arena.
    for (const Tensor& x : {random.input, Random(seed).floats(random.input.shape())}) {
      const std::vector<Tensor> expected = run_graph(graph, {x});
      const std::vector<Tensor> results = session.run({{"x", x}});
      for (std::size_t i = 0; i < expected.size(); ++i) {
        ASSERT_TRUE(is_close(results[i], expected[i], 1e-4F))
            << "seed " << seed << ", output " << i << " of\n"
            << to_string(graph);
      }
    }
  }
}

}  // namespace
}  // namespace ferrule::testing
