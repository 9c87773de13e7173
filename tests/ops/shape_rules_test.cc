#include "graph/graph.h"
#include "ops/examples.h"
#include "ops/movement/views.h"
#include "ops/operators.h"
#include "ops/windows/conv.h"

namespace ferrule::testing {
namespace {

constexpr Dim kBatch = Dim::symbol(1);
constexpr Dim kSide = Dim::symbol(2);

Fact tensor(Dims shape) { return {DataType::Float32, std::move(shape)}; }
Fact sizes(const Dims& contents) {
  return {DataType::Int64, Dims{std::ssize(contents)}, {}, contents};
}
Fact constant(const Shape& values) { return Fact::of(ints(values)); }
Fact open_list(Dim length) { return {DataType::Int64, Dims{length}}; }
std::string contents(const Fact& fact) {
  return fact.contents ? to_string(*fact.contents) : "none";
}

TEST(Table, EachOperatorHasTheNameItIsFoundBy) {
  const ops::Attributes required{{{"axis", 0},
                                  {"blocksize", 2},
                                  {"direction", "LEFT"},
                                  {"kernel_shape", Shape{1}},
                                  {"num_groups", 1},
                                  {"to", 1}},
                                 21};
  for (const std::string_view type : ops::operator_types()) {
    const std::optional<Example> example = example_of(type);
    const ops::Attributes attributes =
        example ? ops::Attributes{example->attributes, 21} : required;
    EXPECT_EQ(ops::find_operator(type)(attributes)->name(), type);
  }
  EXPECT_EQ(ops::find_operator("Ab"), nullptr);
  EXPECT_EQ(ops::find_operator("Zeta"), nullptr);
}

TEST(SymbolicShapes, ReshapeCancelsSymbols) {
  const Operator reshape("Reshape");
  const Fact x = tensor({kBatch, kSide, 768});
  EXPECT_EQ(reshape.shape({x, sizes({kBatch, kSide, -1, 64})}), "[s1, s2, 12, 64]");
  EXPECT_EQ(reshape.shape({x, sizes({kBatch, -1, 12, 64})}), "[s1, s2, 12, 64]");
  EXPECT_EQ(reshape.shape({x, constant({0, -1, 1536})}), "[s1, (s2+0)/2, 1536]");
  EXPECT_EQ(reshape.shape({x, constant({-1, 768})}), "[?, 768]");
  EXPECT_EQ(reshape.shape({x, sizes({kSide - 1, 768})}), "[?, 768]");
  EXPECT_EQ(reshape.shape({tensor({0, 4, 3}), constant({0, -1})}), "[0, 12]");
}

TEST(SymbolicShapes, OpenListsLeaveSizesOrRanksOpen) {
  const Fact x = tensor({1, 4, 1});
  EXPECT_EQ(Operator("Reshape").shape({x, open_list(2)}), "[?, ?]");
  EXPECT_EQ(Operator("Reshape").shape({x, open_list(kSide)}), "open");
  EXPECT_EQ(Operator("Squeeze").shape({x, open_list(1)}), "[?, ?]");
  EXPECT_EQ(Operator("Squeeze").shape({tensor({kBatch, 1})}), "open");
  EXPECT_EQ(Operator("Unsqueeze").shape({x, open_list(1)}), "[?, ?, ?, ?]");
  EXPECT_EQ(Operator("ReduceSum", {{"keepdims", 0}}).shape({x, open_list(1)}), "[?, ?]");
  EXPECT_EQ(Operator("ReduceSum", {{"keepdims", 0}}).shape({x, open_list(2)}), "open");
  EXPECT_EQ(Operator("ReduceSum").shape({x, open_list(0)}), "[1, 1, 1]");
  EXPECT_EQ(Operator("Slice").shape({x, open_list(1), open_list(1), constant({1})}), "[1, ?, 1]");
  EXPECT_EQ(Operator("Pad").shape({x, open_list(2), {}, constant({-1})}), "[1, 4, ?]");
  EXPECT_EQ(Operator("NonZero").shape({x}), "[3, ?]");
}

TEST(SymbolicShapes, WindowsKeepTheFloorForm) {
  const Fact x = tensor({kBatch, 3, kSide, 10});
  const Operator conv("Conv", {{"strides", Shape{2, 2}}, {"pads", Shape{1, 1, 1, 1}}});
  EXPECT_EQ(conv.shape({x, tensor({8, 3, 3, 3})}), "[s1, 8, (s2+1)/2, 5]");
  EXPECT_EQ(Operator("Conv", {{"auto_pad", "SAME_UPPER"}}).shape({x, tensor({8, 3, 5, 5})}),
            "[s1, 8, s2, 10]");
  const Operator pool("MaxPool",
                      {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"ceil_mode", 1}});
  EXPECT_EQ(pool.shape({x}), "[s1, 3, (s2+0)/2, 5]");
  // This one gives 1 for a side of 1, which no floor does.
  const Operator halves("MaxPool", {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  EXPECT_EQ(halves.shape({x}), "[s1, 3, ?, 5]");
}

TEST(SymbolicShapes, ConcatTakesNoSizeFromAPartThatMayBeEmpty) {
  const Operator concat("Concat", {{"axis", 1}});
  EXPECT_EQ(concat.shape({tensor({1, kSide, 4}), tensor({kBatch, 1, 4})}), "[?, (s2+1)/1, 4]");
  EXPECT_EQ(concat.shape({tensor({1, 0, 4}), tensor({3, 2, 5})}), "[3, 2, 5]");
  EXPECT_EQ(concat.shape({tensor({kBatch, 1, 4}), tensor({2, 3, 0})}), "[s1, 4, 4]");
}

TEST(SymbolicShapes, OtherRulesKeepWhatIsCertain) {
  const Fact x = tensor({kBatch, kSide, 6});
  const auto slice = [&](Dim start, Dim end, int64_t step) {
    return Operator("Slice").shape(
        {x, sizes({start}), sizes({end}), constant({1}), constant({step})});
  };
  EXPECT_EQ(slice(0, INT64_MAX, 1), "[s1, s2, 6]");
  EXPECT_EQ(slice(0, kSide, 2), "[s1, (s2+1)/2, 6]");
  EXPECT_EQ(slice(1, INT64_MAX, 1), "[s1, ?, 6]");
  EXPECT_EQ(slice(0, 512, 1), "[s1, ?, 6]");
  EXPECT_EQ(Operator("Concat", {{"axis", 1}}).shape({x, tensor({4, 1, 6})}), "[4, (s2+1)/1, 6]");
  EXPECT_EQ(Operator("Split", {{"axis", -1}}).shape({x}, 3), "[s1, s2, 2]");
  EXPECT_EQ(Operator("MatMul").shape({x, tensor({6})}), "[s1, s2]");
  EXPECT_EQ(Operator("Gather").shape({tensor({99, 8}), {DataType::Int64, x.shape}}),
            "[s1, s2, 6, 8]");
  EXPECT_EQ(Operator("Resize").shape({x, {}, Fact::of(floats({1, 2, 2}))}), "[s1, ?, 12]");
  EXPECT_EQ(Operator("Resize").shape({x, {}, {}, sizes({kBatch, 4, kSide})}), "[s1, 4, s2]");
  EXPECT_EQ(Operator("Range").shape({constant({0}), sizes({kSide}), constant({1})}), "[s2]");
  EXPECT_EQ(Operator("Range").shape({constant({2}), sizes({kSide}), constant({1})}), "[?]");
}

TEST(Contents, PassThroughIntegerArithmetic) {
  const Fact x = sizes({kSide, 7, -7});
  EXPECT_EQ(contents(Operator("Add").infer({x, constant({1})})), "[(s2+1)/1, 8, -6]");
  EXPECT_EQ(contents(Operator("Sub").infer({x, x})), "[0, 0, 0]");
  EXPECT_EQ(contents(Operator("Mul").infer({x, constant({1, 2, INT64_MAX})})), "[s2, 14, ?]");
  EXPECT_EQ(contents(Operator("Div").infer({x, constant({2})})), "[(s2+0)/2, 3, ?]");
  EXPECT_EQ(contents(Operator("Div").infer({x, constant({0})})), "[?, ?, ?]");
  EXPECT_EQ(contents(Operator("Cast", {{"to", 6}}).infer({x})), "[s2, 7, -7]");
  EXPECT_EQ(contents(Operator("Cast", {{"to", 1}}).infer({x})), "none");
  EXPECT_EQ(contents(Operator("Equal").infer({x, constant({7})})), "[?, 1, 0]");
}

// This is how PyTorch writes `token.expand(x.shape[0], -1, -1)`.
TEST(Contents, KeepTheBatchThroughEqualWhereExpand) {
  Graph graph;
  const auto add = [&](const Operator& op, std::vector<Value*> inputs) {
    return graph.add_node("", op.op, std::move(inputs)).outputs[0];
  };
  const auto list = [&](const Shape& values) { return graph.add_constant(ints(values)); };
  Value* x = graph.add_input("x", DataType::Float32, Dims{Dim::unknown(), 5, 8});
  Value* batch = add({"Gather"}, {add({"Shape"}, {x}), list({0})});
  Value* wanted = add({"Concat", {{"axis", 0}}}, {batch, list({-1, -1})});
  Value* shape = add({"Where"}, {add({"Equal"}, {wanted, list({-1})}), list({1, 1, 1}), wanted});
  EXPECT_EQ(to_string(add({"Expand"}, {graph.add_constant(zeros({1, 1, 8})), shape})->dims()),
            "[s1, 1, 8]");
}

TEST(Views, TransposeReversesItsView) {
  const ops::Transpose transpose({1, 2, 0});
  const Strided source = Strided::dense({2, 3, 4});
  const Strided result = transpose.view(source, {}, {}, 0).value();
  EXPECT_THAT(result.strides, ElementsAre(4, 1, 12));
  EXPECT_EQ(transpose.reverse_view(result, source.shape).value().strides, source.strides);
}

TEST(Windows, PutTheOddPadWhereAutoPadSays) {
  const auto pads = [](ops::Window::AutoPad auto_pad) {
    const ops::WindowAxis axis =
        ops::Conv({.strides = {2}, .auto_pad = auto_pad}, 1).axes({1, 1, 6}, {1, 1, 3})[0];
    return Shape{axis.output, axis.pad_begin, axis.pad_end};
  };
  EXPECT_THAT(pads(ops::Window::AutoPad::SameUpper), ElementsAre(3, 0, 1));
  EXPECT_THAT(pads(ops::Window::AutoPad::SameLower), ElementsAre(3, 1, 0));
  EXPECT_THAT(pads(ops::Window::AutoPad::Valid), ElementsAre(2, 0, 0));
}

std::string attribute_error(std::string_view type, decltype(ops::Attributes::values) attributes) {
  try {
    Operator(type, std::move(attributes)).op->name();
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Errors, NameTheBadAttribute) {
  EXPECT_EQ(attribute_error("Pad", {{"mode", "mirror"}}),
            R"(attribute "mode": expected one of constant, reflect, edge, wrap, got "mirror")");
  EXPECT_EQ(attribute_error("Conv", {{"strides", Shape{1, 0}}}),
            R"(attribute "strides": expected 1 to 2147483647, got 0)");
  EXPECT_EQ(attribute_error("Conv", {{"group", 0}}),
            R"(attribute "group": expected 1 to 2147483647, got 0)");
  EXPECT_EQ(attribute_error("MaxPool", {}), R"(attribute "kernel_shape" is missing)");
  EXPECT_EQ(attribute_error("Transpose", {{"perm", Shape{0, -1}}}),
            R"(attribute "perm": expected each axis once, got [0, -1])");
  EXPECT_EQ(attribute_error("LeakyRelu", {{"alpha", 1}}),
            R"(attribute "alpha" has the wrong type)");
  EXPECT_THAT([] { return Operator("Cast", {{"to", 99}}); },
              fails_with(ErrorCode::Unsupported, "element type 99"));
}

TEST(Errors, SayWhatWasExpectedAndWhatCame) {
  const Tensor x = zeros({2, 3});
  const Tensor picture = zeros({1, 4, 2, 2});
  EXPECT_EQ(Operator("Add").refusal({x, ints({1})}),
            "expected inputs of one type, got float32 and int64");
  EXPECT_EQ(Operator("Sqrt").refusal({ints({1})}),
            "input: expected a floating-point type, got int64");
  EXPECT_EQ(Operator("Gather").refusal({x, x}), "indices: expected int32 or int64, got float32");
  EXPECT_EQ(Operator("Clip").refusal({x, x}), "min: expected one element, got [2, 3]");
  EXPECT_EQ(Operator("MatMul").refusal({x, x}),
            "the shapes [2, 3] and [2, 3] cannot be multiplied");
  EXPECT_EQ(Operator("Gemm", {{"transB", 1}}).refusal({x, x, x}),
            "C: [2, 3] cannot be broadcast to [2, 2]");
  EXPECT_EQ(Operator("Reshape").refusal({x, ints({4, -1})}),
            "[2, 3] cannot be reshaped to [4, -1]");
  EXPECT_EQ(Operator("Reshape").refusal({x, ints({-1, -1})}),
            "[2, 3] cannot be reshaped to [-1, -1]");
  EXPECT_EQ(Operator("Squeeze").refusal({x, ints({1})}), "axis 1 of [2, 3] is not of size 1");
  EXPECT_EQ(Operator("Unsqueeze").refusal({x, ints({3, -1})}), "axis 3 is listed twice");
  EXPECT_EQ(Operator("Split").refusal({x, ints({3, -1})}, 2),
            "axis 0 of [2, 3] cannot be split into [3, -1]");
  EXPECT_EQ(Operator("Slice").refusal({x, ints({0}), ints({1}), {}, ints({0})}),
            "the step of axis 0 is zero");
  EXPECT_EQ(Operator("Expand").refusal({x, ints({-2, 1, 1})}),
            "shape: expected no negative size, got [-2, 1, 1]");
  EXPECT_EQ(Operator("Concat", {{"axis", 0}}).refusal({x, zeros({2, 4})}),
            "[2, 3] and [2, 4] cannot be joined along axis 0");
  EXPECT_EQ(Operator("TopK").refusal({x, ints({4})}), "k: expected 0 to 3, got 4");
  EXPECT_EQ(Operator("Resize").refusal({x}), "expected either scales or sizes");
  EXPECT_EQ(Operator("Resize").refusal({x, {}, floats({1, -1})}),
            "scales: expected a positive number, got -1");
  EXPECT_EQ(Operator("Range").refusal({ints({0}), ints({1}), ints({0})}), "delta is zero");
  EXPECT_EQ(Operator("Pad", {{"mode", "edge"}}).refusal({x, ints({-2, 0, 1, 0})}),
            "axis 0 of [2, 3] cannot be padded by -2 and 1");
  EXPECT_EQ(Operator("Conv").refusal({picture, zeros({1, 3, 1, 1})}),
            "input: expected 3 channels for the weights [1, 3, 1, 1], got [1, 4, 2, 2]");
  EXPECT_EQ(Operator("Conv").refusal({picture, zeros({1, 4, 3, 3})}),
            "the kernel [3, 3] does not fit in the spatial sizes [2, 2] and their padding");
  EXPECT_EQ(Operator("GridSample").refusal({picture, zeros({1, 5, 5, 3})}),
            "grid: expected [1, ?, ?, 2], got [1, 5, 5, 3]");
}

}  // namespace
}  // namespace ferrule::testing
