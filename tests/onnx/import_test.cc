#include "onnx/import.h"

#include "base/limits.h"
#include "support/model_builder.h"
#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Pair;
using enum ErrorCode;
using enum DataType;

onnx::Model load(const ModelBuilder& model) { return onnx::import_model(model.bytes(), {}); }

auto loading(const ModelBuilder& model) {
  return [model] { load(model); };
}

Tensor floats(Shape shape, const std::vector<float>& elements) {
  return Tensor::from(std::move(shape), elements);
}

/// A model that returns the weight "w".
ModelBuilder returning(const Proto& weight) {
  ModelBuilder model;
  model.graph.add(5, weight);
  model.output("w");
  return model;
}

Tensor read(const Proto& weight) { return run_graph(load(returning(weight)).graph, {})[0]; }

TEST(Tensors, ListsOfEveryType) {
  const auto listed = [](DataType type, std::uint32_t field, const Shape& elements) {
    return read(tensor_header("w", type, {std::ssize(elements)}).add_each(field, elements));
  };
  EXPECT_THAT(values<int8_t>(listed(Int8, 5, {-128, 127})), ElementsAre(-128, 127));
  EXPECT_THAT(values<uint8_t>(listed(UInt8, 5, {0, 255})), ElementsAre(0, 255));
  EXPECT_THAT(values<int16_t>(listed(Int16, 5, {-300, 7})), ElementsAre(-300, 7));
  EXPECT_THAT(values<uint16_t>(listed(UInt16, 5, {65535})), ElementsAre(65535));
  EXPECT_THAT(values<int32_t>(listed(Int32, 5, {INT32_MIN})), ElementsAre(INT32_MIN));
  EXPECT_THAT(values<int64_t>(listed(Int64, 7, {INT64_MIN, 1})), ElementsAre(INT64_MIN, 1));
  EXPECT_THAT(values<uint32_t>(listed(UInt32, 11, {UINT32_MAX})), ElementsAre(UINT32_MAX));
  EXPECT_THAT(values<uint64_t>(listed(UInt64, 11, {-1})), ElementsAre(UINT64_MAX));
  EXPECT_THAT(values<bool>(listed(Bool, 5, {0, 1, 2})), ElementsAre(false, true, true));
  EXPECT_EQ(listed(DataType::Float16, 5, {0x3C00}).data<ferrule::Float16>()[0].bits, 0x3C00);
  EXPECT_EQ(listed(DataType::BFloat16, 5, {0xBF80}).data<ferrule::BFloat16>()[0].bits, 0xBF80);
  EXPECT_EQ(listed(Float32, 4, {}).size(), 0);
}

TEST(Tensors, PackedAndUnpackedListsMix) {
  const float pair[] = {1, 2};
  const double number = -0.1;
  const std::string packed(reinterpret_cast<const char*>(pair), sizeof pair);
  EXPECT_THAT(values<float>(read(tensor_header("w", Float32, {3}).add(4, packed).add_float(4, 3))),
              ElementsAre(1, 2, 3));
  EXPECT_THAT(
      values<int64_t>(read(tensor_header("w", Int64, {3}).add(7, 9).add(7, "\x01\xac\x02"))),
      ElementsAre(9, 1, 300));
  const std::string bytes(reinterpret_cast<const char*>(&number), sizeof number);
  EXPECT_THAT(values<double>(read(tensor_header("w", Float64, {}).add(10, bytes))),
              ElementsAre(number));
}

TEST(Tensors, BadOnesAreRefusedBeforeAnyAllocation) {
  const auto weight = [](DataType type, const Shape& shape) {
    return loading(returning(tensor_header("w", type, shape).add(9, "1234")));
  };
  EXPECT_THAT(weight(Float32, {int64_t{1} << 39}),
              fails_with(InvalidModel, "weight \"w\": float32 [549755813888] takes"));
  EXPECT_THAT(weight(Float32, {int64_t{1} << 32, int64_t{1} << 32}),
              fails_with(InvalidModel, "past the limit"));
  EXPECT_THAT(weight(Float32, {-1, -1}), fails_with(InvalidModel, "negative"));
  EXPECT_THAT(weight(Float32, Shape(kMaxRank + 1, 1)), fails_with(InvalidModel, "rank 33"));
  EXPECT_THAT(weight(String, {1}), fails_with(InvalidModel, "string_data"));
  EXPECT_THAT(weight(Int4, {9}), fails_with(InvalidModel, "takes 5 bytes"));
  EXPECT_THAT(weight(static_cast<DataType>(99), {8}), fails_with(Unsupported, "number 99"));
  EXPECT_THAT(loading(returning(tensor_header("w", Int64, {2}).add(7, 1))),
              fails_with(InvalidModel, "takes 16 bytes, and the model gives 8"));
}

TEST(Import, ConstantNodes) {
  ModelBuilder model;
  model.output(model.node("Constant", {}, {{"value", floats({1, 2}, {1, 2})}}));
  model.output(model.node("Constant", {}, {{"value_float", 3.0F}}));
  model.output(model.node("Constant", {}, {{"value_floats", std::vector<float>{4}}}));
  model.output(model.node("Constant", {}, {{"value_int", 5}}), Int64);
  model.output(model.node("Constant", {}, {{"value_ints", Shape{}}}), Int64);
  const auto outputs = run_graph(load(model).graph, {});
  EXPECT_TRUE(same_bits(outputs[0], floats({1, 2}, {1, 2})));
  EXPECT_TRUE(same_bits(outputs[1], floats({}, {3})));
  EXPECT_TRUE(same_bits(outputs[2], floats({1}, {4})));
  EXPECT_TRUE(same_bits(outputs[3], Tensor::from<int64_t>({}, {5})));
  EXPECT_TRUE(same_bits(outputs[4], Tensor(Int64, {0})));
}

TEST(Import, Description) {
  ModelBuilder model(17);
  model.input("x", Float32, {"batch", -1, 3});
  model.input(model.constant(floats({}, {2}), "w"), Float32, {});
  model.graph.add(1, node_proto("Odd", {"x", "w"}, {"y"}).add(7, "com.example"));
  model.output(model.node("Relu", {model.node("Relu", {"y"})}));
  model.model.add(2, "maker").add(14, Proto().add(1, "names").add(2, "{0: 'cat'}"));
  model.model.add(8, Proto().add(1, "com.example").add(2, 1));
  const ModelInfo info = onnx::read_info(model.bytes());
  ASSERT_EQ(info.inputs.size(), 1);
  EXPECT_EQ(describe(info.inputs[0]), "float32 [batch, ?, 3]");
  EXPECT_EQ(describe(info.outputs.at(0)), "float32 of any shape");
  EXPECT_EQ(info.producer_name, "maker");
  EXPECT_THAT(info.metadata, ElementsAre(Pair("names", "{0: 'cat'}")));
  EXPECT_THAT(info.opsets, ElementsAre(Pair("", 17), Pair("com.example", 1)));
  EXPECT_THAT(info.operators, ElementsAre(Pair("Relu", 2), Pair("com.example.Odd", 1)));
}

TEST(Import, UntidyModelRunsAsTheCleanOne) {
  ModelBuilder model;
  model.input("x", Float32, {"n", "n"});
  model.input(model.constant(floats({}, {2}), "w"), Float32, {});
  model.named_node("Mul", {"negated", "w"}, {"y"});
  model.named_node("Abs", {"x"}, {"unused"});
  model.named_node("Neg", {"x"}, {"negated"});
  model.graph.add(13, ModelBuilder::value_info("negated", Int8, {{7}}));
  model.output("y", Int8, {{9, 9, 9}});
  model.model.add(8, Proto().add(1, "ai.onnx.ml").add(2, 99));

  const onnx::Model loaded = load(model);
  EXPECT_EQ(operator_names(loaded.graph), "Neg Mul");
  EXPECT_THAT(loaded.warnings, ElementsAre());
  EXPECT_EQ(loaded.info.outputs[0].type, Float32);
  ASSERT_EQ(loaded.graph.inputs().size(), 1);
  EXPECT_NE(loaded.graph.inputs()[0]->dims()[0], loaded.graph.inputs()[0]->dims()[1]);
  EXPECT_TRUE(loaded.graph.nodes()[1]->inputs[1]->is_constant());
  EXPECT_TRUE(
      same_bits(run_graph(loaded.graph, {floats({1, 2}, {1, 2})})[0], floats({1, 2}, {-2, -4})));
}

TEST(Import, NewerVersionsGiveOneWarning) {
  for (auto model : {ModelBuilder(99, 8), ModelBuilder(18, 99), ModelBuilder(99, 99)}) {
    model.output(model.node("Neg", {model.node("Relu", {model.input("x", Float32, {1})})}));
    EXPECT_THAT(load(model).warnings, ElementsAre(HasSubstr("99")));
  }
}

TEST(Import, UnknownOperatorsComeInOneError) {
  ModelBuilder model;
  model.input("x", Float32, {1});
  for (const char* name : {"a", "b", "c", "d", "e"}) model.named_node("Frob", {"x"}, {name});
  model.graph.add(1, node_proto("Relu", {"a"}, {"y"}).add(3, "last").add(7, "com.example"));
  model.output("y");
  EXPECT_THAT(
      loading(model),
      fails_with(Unsupported,
                 R"(Frob (nodes "a", "b", "c" and 2 more), com.example.Relu (node "last"))"));
  const auto supported = onnx::supported_operators();
  EXPECT_TRUE(std::ranges::is_sorted(supported));
  EXPECT_THAT(supported, IsSupersetOf({"Constant", "Conv", "Scatter", "Upsample"}));
}

TEST(Import, BrokenGraphs) {
  const auto graph = [](const std::vector<Proto>& nodes) {
    ModelBuilder model;
    model.input("x", Float32, {2});
    model.graph.add_each(1, nodes);
    model.output("y");
    return loading(model);
  };
  const auto neg = [](const char* from, const char* to) { return node_proto("Neg", {from}, {to}); };
  EXPECT_THAT(graph({neg("z", "y"), neg("y", "z")}), fails_with(InvalidModel, "cycle"));
  EXPECT_THAT(graph({neg("y", "y")}), fails_with(InvalidModel, "cycle through node \"y\""));
  EXPECT_THAT(graph({neg("z", "y")}), fails_with(InvalidModel, "node \"y\" (Neg): \"z\" is no"));
  EXPECT_THAT(graph({neg("x", "z")}), fails_with(InvalidModel, "outputs: \"y\" is no"));
  EXPECT_THAT(graph({neg("x", "y"), neg("x", "y")}), fails_with(InvalidModel, "defined twice"));
  EXPECT_THAT(graph({neg("", "y")}), fails_with(InvalidModel, "input 0 is missing"));
  EXPECT_THAT(graph({node_proto("Softmax", {"x"}, {"y"}, {{"axis", 1.0F}})}),
              fails_with(InvalidModel, "node \"y\" (Softmax): attribute \"axis\""));
}

TEST(Import, LongChainInReverseOrder) {
  constexpr int kNodes = 100'000;
  ModelBuilder model;
  model.input("0", Float32, {1});
  for (int i = kNodes; i > 0; --i) {
    model.named_node("Neg", {std::to_string(i - 1)}, {std::to_string(i)});
  }
  model.output(std::to_string(kNodes));
  EXPECT_EQ(load(model).graph.nodes().size(), kNodes);
}

TEST(Import, DeeplyNestedGraphsAreRefused) {
  Proto graph;
  for (int depth = 0; depth < 2000; ++depth) {
    const Proto branch = Proto().add(1, "then_branch").add(20, 5).add(6, graph);
    graph = Proto().add(1, node_proto("If", {"c"}, {"y"}).add(5, branch));
  }
  ModelBuilder model;
  model.graph = graph;
  model.output("y");
  EXPECT_THAT(loading(model), fails_with(InvalidModel, "nested past the limit"));
}

TEST(Import, DamagedBytesGiveAModelOrAnError) {
  ModelBuilder model(11);
  const auto x = model.input("x", Float32, {1, 2, "h", 4});
  const auto weights = model.constant(Random(1).floats({2, 2, 1, 1}));
  const auto y = model.node("Conv", {x, weights}, {{"pads", Shape{1, 1, 1, 1}}});
  model.output(model.node("Unsqueeze", {y}, {{"axes", Shape{0}}}));
  Random random(2);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::vector<std::byte> bytes = model.bytes();
    bytes[random.integer(0, std::ssize(bytes) - 1)] = std::byte(random.integer(0, 255));
    try {
      onnx::import_model(bytes, {});
    } catch (const Error& error) {
      EXPECT_THAT(error.code(), ::testing::AnyOf(InvalidModel, Unsupported)) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 2500);
}

Proto call(const std::string& name, const Names& inputs, const Names& outputs,
           const std::vector<Attribute>& attributes = {}) {
  return node_proto(name, inputs, outputs, attributes).add(7, "local");
}

/// From (a, b?) to r.
Proto function(const std::string& name, const std::vector<Proto>& nodes) {
  return Proto()
      .add(1, name)
      .add(10, "local")
      .add(4, "a")
      .add(4, "b")
      .add(5, "r")
      .add_each(7, nodes);
}

TEST(Functions, AreInlinedWithTheirAttributes) {
  const auto reference = [](const char* name, const char* to) {
    return Proto().add(1, name).add(20, 1).add(21, to);
  };
  ModelBuilder model;
  const Proto leak = node_proto("LeakyRelu", {"a"}, {"x"}).add(5, reference("alpha", "slope"));
  model.model.add(25, function("Leak", {leak, node_proto("Clip", {"x", "b"}, {"r"})})
                          .add(11, Attribute("slope", 0.5F)));
  model.model.add(
      25, function("Outer", {call("Leak", {"a", "b"}, {"r"}).add(5, reference("slope", "s"))}));
  model.input("x", Float32, {1});
  model.graph.add(1, call("Outer", {"x"}, {"by default"}));
  model.graph.add(1, call("Outer", {"x"}, {"given"}, {{"s", 0.25F}}));
  model.graph.add(1, call("Outer", {"x", model.scalar(-1)}, {"clipped"}));
  for (const char* name : {"by default", "given", "clipped"}) model.output(name);
  const onnx::Model loaded = load(model);
  const auto outputs = run_graph(loaded.graph, {floats({1}, {-8})});
  EXPECT_THAT(values<float>(outputs[0]), ElementsAre(-4));
  EXPECT_THAT(values<float>(outputs[1]), ElementsAre(-2));
  EXPECT_THAT(values<float>(outputs[2]), ElementsAre(-1));
  EXPECT_THAT(loaded.info.operators, ElementsAre(Pair("Clip", 1), Pair("LeakyRelu", 1)));
}

TEST(Functions, RecursionAndExplosionAreRefused) {
  ModelBuilder recursive;
  recursive.graph.add(1, call("f0", {recursive.input("x", Float32, {1})}, {"y"}));
  recursive.output("y");
  ModelBuilder doubling = recursive;
  recursive.model.add(25, function("f0", {call("f0", {"a"}, {"r"})}));
  EXPECT_THAT(loading(recursive), fails_with(InvalidModel, "local.f0 calls itself"));

  for (int level = 0; level < 50; ++level) {
    const std::string next = "f" + std::to_string(level + 1);
    doubling.model.add(25, function("f" + std::to_string(level),
                                    {call(next, {"a"}, {"t"}), call(next, {"t"}, {"r"})}));
  }
  EXPECT_THAT(loading(doubling), fails_with(InvalidModel, "once inlined"));
}

TEST(Functions, WhatTheirBranchesDeclareCountsAgainstTheLimit) {
  ModelBuilder model;
  model.graph.add(1, call("f0", {model.input("x", Float32, {1})}, {"y"}));
  model.output("y");
  for (int level = 0; level < 9; ++level) {
    const std::string next = "f" + std::to_string(level + 1);
    model.model.add(25, function("f" + std::to_string(level),
                                 {call(next, {"a"}, {"t"}), call(next, {"t"}, {"r"})}));
  }
  ModelBuilder branch;
  branch.output(branch.node("Identity", {"a"}), Float32, {{std::string(1 << 20, 'n')}});
  const std::vector<Attribute> branches{{"then_branch", branch.graph},
                                        {"else_branch", branch.graph}};
  model.model.add(25, function("f9", {node_proto("If", {"a"}, {"r"}, branches)}));
  EXPECT_THAT(loading(model), fails_with(InvalidModel, "once inlined"));
}

/// Runs one node on `x` and on further inputs, which are constants unless `feed` is set.
Tensor apply(int opset, const std::string& type, const std::vector<Tensor>& inputs,
             const std::vector<Attribute>& attributes = {}, const Names& outputs = {"y"},
             bool feed = false) {
  ModelBuilder model(opset);
  Names names;
  for (const Tensor& tensor : inputs) {
    const std::string name = "x" + std::to_string(names.size());
    names.push_back(feed || names.empty() ? model.input(name, tensor) : model.constant(tensor));
  }
  model.named_node(type, names, outputs, attributes);
  model.output("y");
  return run_graph(load(model).graph, inputs)[0];
}

TEST(OldOpsets, AttributesBecomeInputs) {
  const Tensor x = floats({1, 3}, {1, 5, 3});
  const auto gives = [&](const Tensor& actual, Shape shape, const std::vector<float>& elements) {
    return is_close(actual, floats(std::move(shape), elements));
  };
  const Attribute last("axes", Shape{1});
  EXPECT_TRUE(gives(apply(11, "Squeeze", {x}, {{"axes", Shape{0}}}), {3}, {1, 5, 3}));
  EXPECT_TRUE(gives(apply(11, "Squeeze", {x}), {3}, {1, 5, 3}));
  EXPECT_TRUE(gives(apply(12, "Unsqueeze", {x}, {last}), {1, 1, 3}, {1, 5, 3}));
  EXPECT_TRUE(gives(apply(12, "ReduceSum", {x}, {last}), {1, 1}, {9}));
  EXPECT_TRUE(gives(apply(17, "ReduceMax", {x}, {{"axes", Shape{0}}}), {1, 3}, {1, 5, 3}));
  EXPECT_TRUE(gives(apply(9, "Slice", {x}, {last, {"starts", Shape{1}}, {"ends", Shape{9}}}),
                    {1, 2}, {5, 3}));
  EXPECT_TRUE(gives(apply(11, "Split", {x}, {{"axis", 1}, {"split", Shape{2, 1}}}, {"z", "y"}),
                    {1, 1}, {3}));
  EXPECT_TRUE(gives(apply(13, "Split", {x}, {{"axis", 1}}, {"y", "", ""}), {1, 1}, {1}));
  EXPECT_TRUE(gives(apply(10, "Pad", {x}, {{"pads", Shape{0, 1, 0, 0}}, {"value", 7.0F}}), {1, 4},
                    {7, 1, 5, 3}));
  EXPECT_TRUE(gives(apply(7, "Clip", {x}, {{"max", 4.0F}}), {1, 3}, {1, 4, 3}));
  EXPECT_TRUE(gives(apply(9, "TopK", {x}, {{"k", 2}}, {"y", "indices"}), {1, 2}, {5, 3}));
  EXPECT_TRUE(gives(apply(7, "Dropout", {x}, {{"ratio", 0.5F}}, {"y", ""}), {1, 3}, {1, 5, 3}));
  EXPECT_TRUE(gives(apply(9, "Scatter", {x, Tensor(Int64, {1, 1}), floats({1, 1}, {8})}), {1, 3},
                    {8, 5, 3}));
  EXPECT_THAT(values<double>(apply(7, "Clip", {Tensor::from<double>({1}, {0})}, {{"min", 2.0F}})),
              ElementsAre(2));
  EXPECT_THAT([&] { apply(18, "ReduceMax", {x}, {last}); },
              fails_with(InvalidModel, "\"axes\" is an input since opset 18"));
}

TEST(OldOpsets, Resizing) {
  const Tensor x = floats({1, 4}, {1, 2, 3, 4});
  const Attribute twice("scales", std::vector<float>{1, 2});
  EXPECT_THAT(values<float>(apply(7, "Upsample", {x}, {twice})),
              ElementsAre(1, 1, 2, 2, 3, 3, 4, 4));
  EXPECT_THAT(values<float>(apply(9, "Upsample", {x, floats({2}, {1, 2})}, {{"mode", "linear"}})),
              ElementsAre(1, 1.5, 2, 2.5, 3, 3.5, 4, 4));
  for (const bool feed : {false, true}) {
    const auto nearest = [&](const Tensor& from, float rows, float columns) {
      const Tensor scales = floats({2}, {rows, columns});
      return values<float>(apply(10, "Resize", {from, scales}, {}, {"y"}, feed));
    };
    EXPECT_THAT(nearest(x, 1, 1.5), ElementsAre(1, 1, 2, 3, 3, 4));
    EXPECT_THAT(nearest(x, 2, 0.6), ElementsAre(1, 3, 1, 3));
    // An axis that keeps its size is not a copy while another shrinks.
    EXPECT_THAT(nearest(floats({2, 2}, {1, 2, 3, 4}), 0.5, 1.25), ElementsAre(1, 1));
  }
}

TEST(OldOpsets, KeepTheirMeaning) {
  EXPECT_THAT(values<float>(apply(11, "Softmax", {Tensor(Float32, {2, 3, 4})}, {{"axis", 1}})),
              ::testing::Each(::testing::FloatEq(1.0F / 12)));
  const Tensor x = floats({1}, {-2});
  EXPECT_THAT(values<float>(apply(6, "Abs", {x})), ElementsAre(2));
  EXPECT_THAT(values<float>(apply(6, "Add", {x, x})), ElementsAre(-4));
}

}  // namespace
}  // namespace ferrule::testing
