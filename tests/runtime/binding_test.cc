// The planner and the binder, seen through sessions and their profiles.
#include <map>

#include "base/memory.h"
#include "onnx/import.h"
#include "runtime/arena.h"
#include "runtime/plain.h"
#include "runtime/plan.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Tensor integers(const Shape& list) { return Tensor::from({std::ssize(list)}, list); }
Tensor floats(const std::vector<float>& list) { return Tensor::from({std::ssize(list)}, list); }

std::size_t count_segments(const ModelBuilder& model) {
  Graph graph = onnx::import_model(model.bytes(), {}).graph;
  return runtime::Plan::build(std::move(graph), runtime::reference_device(), {})->segments.size();
}

/// Runs a model of one input "x", expects the plain kernels' results, and counts the copies.
int count_copies(const ModelBuilder& model, const Tensor& x, const Device& device) {
  int copies = 0;
  const std::vector<Tensor> results =
      Session(model.bytes(), {.device = device})
          .run({{"x", x}},
               {.profile = [&](const StepProfile& step) { copies += step.kernel == "copy"; }});
  const std::vector<Tensor> expected = run_graph(onnx::import_model(model.bytes(), {}).graph, {x});
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(is_close(results[i], expected[i]));
  return copies;
}

FERRULE_DEVICE_SUITE(Binding);

TEST_P(Binding, ShapesThatDependOnDataStartASegment) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {4});
  const std::string doubled = model.node("Add", {x, x});
  const std::string places = model.node("NonZero", {doubled});
  const std::string kept = model.node("Gather", {doubled, places});
  model.output(model.node("Add", {kept, model.node("ReduceSum", {doubled})}));
  model.output(model.node("ConstantOfShape", {model.node("Shape", {kept})}));
  EXPECT_EQ(count_segments(model), 2);

  const Session session = load(model.bytes());
  const auto run = [&](const std::vector<float>& list) {
    return session.run({{"x", floats(list)}});
  };
  EXPECT_THAT(values<float>(run({1, 0, 2, 0})[0]), ElementsAre(8, 10));
  EXPECT_THAT(values<float>(run({0, 1, 0, 3})[0]), ElementsAre(10, 14));
  EXPECT_THAT(values<float>(run({0, 0, 0, 0})[0]), IsEmpty());
  EXPECT_EQ(run({1, 1, 0, 1})[1].shape(), (Shape{1, 3}));
}

TEST_P(Binding, ShapesThatDependOnShapesDoNot) {
  ModelBuilder model;
  const std::string x = model.node("Neg", {model.input("x", DataType::Float32, {"n", "m"})});
  const std::string size = model.node("ReduceProd", {model.node("Shape", {x})});
  model.output(model.node("Reshape", {x, size}));
  model.output(size, DataType::Int64);
  EXPECT_EQ(count_segments(model), 1);

  const Session session = load(model.bytes());
  for (const std::int64_t rows : {2, 2, 5, 1}) {
    const auto results = session.run({{"x", Tensor(DataType::Float32, {rows, 3})}});
    EXPECT_EQ(results[0].shape(), Shape{rows * 3});
    EXPECT_THAT(values<std::int64_t>(results[1]), ElementsAre(rows * 3));
  }
}

TEST_P(Binding, FollowsAnInputThatDecidesShapesAlsoWhenItChangesInPlace) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {6});
  const std::string start = model.input("start", DataType::Int64, {1});
  const std::string end = model.node("Add", {start, model.integers({2})});
  model.output(model.node("Slice", {x, start, end}));
  model.output(model.node("Slice", {x, start, model.integers({6})}));
  const Session session = load(model.bytes());
  Feeds feeds = {{"x", floats({0, 1, 2, 3, 4, 5})}, {"start", integers({0})}};
  for (const int first : {0, 3, 3, 1}) {
    feeds["start"].data<std::int64_t>()[0] = first;
    const auto results = session.run(feeds);
    EXPECT_THAT(values<float>(results[0]), ElementsAre(first, first + 1));
    EXPECT_EQ(results[1].size(), 6 - first);
  }
}

TEST_P(Binding, FollowsSuchAnInputThatIsTooLargeToRemember) {
  ModelBuilder model;
  model.output(model.node("NonZero", {model.input("x", DataType::Float32, {5000})}));
  const Session session = load(model.bytes());
  Tensor x(DataType::Float32, {5000});
  EXPECT_EQ(session.run({{"x", x}})[0].size(), 0);
  x.data<float>()[4999] = 1;
  EXPECT_THAT(values<std::int64_t>(session.run({{"x", x}})[0]), ElementsAre(4999));
}

TEST_P(Binding, OutputsThatRepeatOrAreInputsOrConstantsOwnTheirMemory) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {2});
  const std::string negated = model.node("Neg", {x});
  const std::string constant = model.constant(floats({5, 6}));
  const Names outputs = {x,        model.node("Identity", {x}),       negated, negated,
                         constant, model.node("Identity", {negated}), constant};
  for (const std::string& output : outputs) model.output(output);
  const std::vector<float> firsts = {1, 1, -1, -1, 5, -1, 5};

  for (const bool optimize : {false, true}) {
    const Session session = load(model.bytes(), {.optimize = optimize});
    const Tensor input = floats({1, 2});
    for (const Names& wanted : {Names{}, outputs, Names{}}) {
      std::vector<Tensor> results = session.run({{"x", input}}, {.outputs = wanted});
      ASSERT_EQ(results.size(), firsts.size());
      for (std::size_t i = 0; i < results.size(); ++i) {
        EXPECT_EQ(std::exchange(results[i].data<float>()[0], 99), firsts[i]) << "output " << i;
      }
    }
    EXPECT_THAT(values<float>(input), ElementsAre(1, 2));
  }
}

TEST_P(Binding, OutputsOutliveLaterRunsAndComeInTheOrderAsked) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {1});
  model.named_node("Neg", {x}, {"negated"});
  model.named_node("Add", {x, x}, {"doubled"});
  model.output("negated");
  model.output("doubled");
  const Session session = load(model.bytes());
  const auto first = session.run({{"x", floats({3})}}, {.outputs = {"doubled", "negated"}});
  session.run({{"x", floats({4})}});
  EXPECT_THAT(values<float>(first.at(0)), ElementsAre(6));
  EXPECT_THAT(values<float>(first.at(1)), ElementsAre(-3));
}

TEST_P(Binding, NestedConcatsAndViewsAreWrittenInPlace) {
  const Tensor x = Random(1).floats({2, 6});
  ModelBuilder model;
  model.input("x", x);
  const auto concat = [&](const Names& parts) {
    return model.node("Concat", parts, {{"axis", 0}});
  };
  const std::string inner = concat({model.node("Neg", {"x"}), model.node("Relu", {"x"})});
  const std::string flat = model.node("Reshape", {inner, model.integers({-1, 3})});
  const std::string narrow = model.node("Reshape", {"x", model.integers({-1, 3})});
  model.output(concat({model.node("Abs", {narrow}), flat}));
  EXPECT_EQ(count_copies(model, x, device()), 0);
}

TEST_P(Binding, ConcatCopiesOnlyWhatCannotBeInTwoPlaces) {
  const Tensor x = Random(1).floats({2, 6});
  ModelBuilder model;
  model.input("x", x);
  const std::string twice = model.node("Neg", {"x"});
  model.output(model.node("Concat", {"x", twice, model.node("Abs", {"x"}), twice}, {{"axis", 0}}));
  EXPECT_EQ(count_copies(model, x, device()), 2);
}

TEST(ChannelsLast, SplitAndConcatBetweenConvolutionsCostNoCopy) {
  Random random(1);
  const Tensor x = random.floats({2, 8, 7, 5});
  const auto copies = [&](bool with_branches) {
    ModelBuilder model;
    const auto conv = [&](const std::string& input, std::int64_t from, std::int64_t to) {
      return model.node("Conv", {input, model.constant(random.floats({to, from, 3, 3}))},
                        {{"pads", Shape{1, 1, 1, 1}}});
    };
    std::string y = conv(model.input("x", x), 8, 16);
    if (with_branches) {
      model.named_node("Split", {y, model.integers({8, 8})}, {"a", "b"}, {{"axis", 1}});
      const std::string c = conv("b", 8, 8);
      const std::string inner = model.node("Concat", {c, conv(c, 8, 8)}, {{"axis", 1}});
      y = model.node("Concat", {"a", "b", inner}, {{"axis", 1}});
    }
    model.output(conv(y, with_branches ? 32 : 16, 4));
    return count_copies(model, x, Device::cpu());
  };
  EXPECT_EQ(copies(true), copies(false));
}

TEST(ChannelsLast, AnInputIsTurnedOnceForAllItsReaders) {
  Random random(1);
  ModelBuilder model;
  const Tensor x = random.floats({1, 8, 5, 5});
  const std::string y =
      model.node("Conv", {model.input("x", x), model.constant(random.floats({8, 8, 1, 1}))});
  model.output(model.node("GlobalAveragePool", {model.node("Add", {y, "x"})}));
  EXPECT_EQ(count_copies(model, x, Device::cpu()), 1);
}

TEST_P(Binding, WeightsThatNothingHasCheckedAreRefusedWhenARunBinds) {
  const auto run = [](const char* op, bool open_rank, int groups, std::int64_t biases) {
    const Tensor x = Random(1).floats({1, 4, 3, 3});
    ModelBuilder model;
    std::string weights = model.constant(Random(2).floats({4, 4, 3, 3}));
    std::string bias = model.constant(Tensor(DataType::Float32, {biases}));
    if (open_rank) {
      model.graph.add(11, ModelBuilder::value_info("x", DataType::Float32, std::nullopt));
    } else {
      // Only folding shows these sizes.
      const auto hidden = [&](const std::string& constant, const Shape& shape) {
        const std::string sizes = model.constant(floats({shape.begin(), shape.end()}));
        return model.node("Reshape", {constant, model.node("Cast", {sizes}, {{"to", 7}})});
      };
      model.input("x", x);
      weights = hidden(weights, {4, 4, 3, 3});
      bias = hidden(bias, {biases});
    }
    model.named_node(op, {"x", weights, bias}, {"y"}, {{"group", groups}});
    model.output("y");
    std::string kernels;
    load(model.bytes()).run({{"x", x}}, {.profile = [&](const StepProfile& step) {
                              kernels += step.kernel;
                            }});
    return kernels;
  };
  const auto names_the_node = fails_with(ErrorCode::InvalidArgument, R"(node "y")");
  EXPECT_THAT([&] { run("Conv", true, 5, 4); }, names_the_node);
  EXPECT_THAT([&] { run("Conv", true, 1, 2); }, names_the_node);
  EXPECT_THAT([&] { run("ConvTranspose", true, 1, 2); }, names_the_node);
  EXPECT_THAT([&] { run("ConvTranspose", false, 1, 2); }, names_the_node);

  // Weights that are right keep their tuned kernel.
  for (const bool open_rank : {true, false}) {
    const bool is_plain = run("Conv", open_rank, 1, 4).find("plain") != std::string::npos;
    EXPECT_EQ(is_plain, GetParam() == "reference");
  }
}

TEST_P(Binding, AChainReusesItsMemory) {
  const Tensor x = Random(1).floats({1000});
  ModelBuilder model;
  std::string y = model.input("x", x);
  for (int i = 0; i < 100; ++i) y = model.node("Softmax", {y});
  model.output(y);
  // Two tensors in the arena, with their padding, and the output.
  const std::size_t limit = (3 * x.bytes().size()) + (2 * kAlignment);
  EXPECT_NO_THROW(load(model.bytes(), {.memory_limit = limit}).run({{"x", x}}));
}

TEST(ArenaPlanner, LiveBlocksNeverOverlapAndFreedOnesMerge) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    Random random(seed);
    runtime::ArenaPlanner planner;
    std::map<std::size_t, std::size_t> live;  // Sizes by offset.
    for (int turn = 0; turn < 300; ++turn) {
      if (!live.empty() && random.integer(0, 9) < 4) {
        const auto block = std::next(live.begin(), random.integer(0, std::ssize(live) - 1));
        planner.remove(block->first, block->second);
        live.erase(block);
        continue;
      }
      const std::size_t bytes = random.integer(0, random.pick({2, 200, 20'000}));
      const std::size_t offset = planner.add(bytes);
      const auto [block, is_new] = live.emplace(offset, bytes);
      ASSERT_TRUE(is_new && offset % kAlignment == 0);
      const auto next = std::next(block);
      ASSERT_LE(offset + bytes, next == live.end() ? planner.size() : next->first);
      if (block == live.begin()) continue;
      ASSERT_LE(std::prev(block)->first + std::prev(block)->second, offset);
    }
    for (const auto& [offset, bytes] : live) planner.remove(offset, bytes);
    const std::size_t size = planner.size();
    EXPECT_EQ(planner.add(size), 0);
    EXPECT_EQ(planner.size(), size);
  }
}

}  // namespace
}  // namespace ferrule::testing
