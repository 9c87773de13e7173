#include "graph/graph.h"

#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::ElementsAre;
using enum ErrorCode;

TEST(Dim, FollowsASideThroughStridesAndPads) {
  const Dim side = Dim::symbol(1);
  const auto halved = [](const Dim& size) { return floor_divide(size + 2 - 3, 2) + 1; };
  EXPECT_TRUE(halved(halved(side)) == floor_divide(side + 3, 4));
  EXPECT_EQ(to_string(halved(side)), "(s1+1)/2");
  EXPECT_TRUE(halved(7) == 4);
  EXPECT_TRUE(side - side == 0);
  EXPECT_TRUE(side * 1 == side);
}

TEST(Dim, KnowsWhatItDoesNotKnow) {
  const Dim side = Dim::symbol(1);
  for (const Dim& dim : {side * 2, side + side, 3 - side, side + INT64_MAX, side - INT64_MIN}) {
    EXPECT_TRUE(dim.is_unknown());
  }
  EXPECT_FALSE(Dim::unknown() == Dim::unknown());
  EXPECT_FALSE(side == Dim::symbol(2));
  EXPECT_FALSE(differs(side, Dim::symbol(2)));
  EXPECT_TRUE(differs(1, 2));
  EXPECT_THAT([] { return Dim(INT64_MAX) + 1; }, fails_with(InvalidArgument, "overflows"));
}

TEST(Dim, Broadcasts) {
  const Dim a = Dim::symbol(1);
  const Dim b = Dim::symbol(2);
  EXPECT_EQ(to_string(broadcast(Dims{5, a, a, a, a}, Dims{1, a, b, 3})), "[5, s1, s1, ?, 3]");
  EXPECT_THAT([] { broadcast(Dims{2}, Dims{3}); }, fails_with(InvalidArgument, "[2] and [3]"));
}

/// Adds one or two tensors of one shape.
class Sum final : public Op {
 public:
  std::string_view name() const override { return "Sum"; }
  Arity arity() const override { return {1, 2}; }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Fact* second = inputs[1] != nullptr ? inputs[1] : inputs[0];
    outputs[0].shape = broadcast(inputs[0]->dims(), second->dims());
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    for (std::size_t i = 0; i < outputs[0].size(); ++i) {
      outputs[0].data<float>()[i] =
          inputs[0].data<float>()[i] + (inputs[1] ? inputs[1].data<float>()[i] : 0);
    }
  }
};

class Graphs : public ::testing::Test {
 protected:
  Value* sum(std::vector<Value*> inputs) {
    return graph.add_node("n", std::make_shared<Sum>(), std::move(inputs)).outputs[0];
  }

  std::vector<float> run() const {
    return values<float>(run_graph(graph, {Tensor::from<float>({2}, {1, 2})})[0]);
  }

  Graph graph;
  Value* x = graph.add_input("x", DataType::Float32, Dims{Dim::unknown()});
  Value* tens = graph.add_constant(Tensor::from<float>({2}, {10, 10}));
};

TEST_F(Graphs, NodesInferTheirOutputs) {
  graph.add_output(sum({sum({x}), tens}));
  EXPECT_EQ(to_string(graph),
            "inputs %0[s1]\n%1[s1] = Sum(%0[s1], -)  n\n%3[2] = Sum(%1[s1], const[2])  n\n"
            "outputs %3[2]\n");
  EXPECT_THAT(run(), ElementsAre(11, 12));
}

TEST_F(Graphs, ANodeThatIsRefusedIsNamedAndLeavesNoTrace) {
  Value* three = graph.add_constant(Tensor(DataType::Float32, {3}));
  EXPECT_THAT([&] { sum({}); },
              fails_with(InvalidArgument, "node \"n\" (Sum): input 0 is missing"));
  EXPECT_THAT([&] { sum({x, x, x}); }, fails_with(InvalidArgument, "at most 2 inputs, got 3"));
  EXPECT_THAT([&] { sum({tens, three}); }, fails_with(InvalidArgument, "broadcast"));
  EXPECT_TRUE(graph.nodes().empty() && tens->uses.empty());
}

TEST_F(Graphs, ReplacingMovesEveryReaderAndRemovesWhatIsLeftUnused) {
  Value* old = sum({sum({x, tens}), x});
  graph.add_output(sum({old, old}));
  graph.add_output(old);
  graph.replace(old, x);
  EXPECT_TRUE(old->producer->is_removed());
  EXPECT_FALSE(tens->data);
  EXPECT_EQ(graph.outputs()[1], x);
  EXPECT_EQ(x->uses.size(), 2);
  for (const Use use : x->uses) EXPECT_EQ(use.node->inputs[use.input], x);
  EXPECT_THAT(run(), ElementsAre(2, 4));
}

TEST_F(Graphs, ARewriteTakesTheOldNodesPlace) {
  Value* first = sum({x});
  graph.add_output(sum({first, tens}));
  const Node& added = graph.rewrite(*first->producer, std::make_shared<Sum>(), {x, x});
  EXPECT_EQ(graph.nodes().front(), &added);
  EXPECT_THAT(run(), ElementsAre(12, 14));
}

TEST_F(Graphs, PruningALongChainDoesNotRecurse) {
  graph.add_output(sum({x}));
  Value* unused = x;
  for (int i = 0; i < 100'000; ++i) unused = sum({unused});
  graph.prune();
  EXPECT_EQ(graph.nodes().size(), 1);
}

}  // namespace
}  // namespace ferrule::testing
