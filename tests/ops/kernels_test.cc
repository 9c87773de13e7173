#include "ops/operators.h"

namespace ferrule::testing {
namespace {

using ::testing::Each;
using ::testing::FloatEq;
using ::testing::IsNan;

TEST(Cast, RoundTripsEverySixteenBitFloat) {
  for (const DataType type : {DataType::Float16, DataType::BFloat16}) {
    std::vector<std::uint16_t> bits(1 << 16);
    std::iota(bits.begin(), bits.end(), 0);
    const Tensor wide = cast(Tensor::view(type, {1 << 16}, bits.data()), DataType::Float32);
    const Tensor back = cast(wide, type);
    const auto* result = reinterpret_cast<const std::uint16_t*>(back.bytes().data());
    for (const std::uint16_t value : bits) {
      if (!std::isnan(wide.data<float>()[value])) {
        ASSERT_EQ(result[value], value);
      }
    }
    EXPECT_TRUE(is_close(cast(back, DataType::Float32), wide, 0));
  }
}

TEST(Cast, RoundsToTheNearestEvenHalfOnce) {
  const Tensor x =
      list<double>({2049, 2051, 2049 + 1e-9, 65519, 65520, 0x1p-25, 0x1.1p-25, -1e300});
  EXPECT_THAT(values<float>(cast(cast(x, DataType::Float16), DataType::Float32)),
              ElementsAre(2048, 2052, 2050, 65504, kInf, 0, 0x1p-24F, -kInf));
}

TEST(Cast, IsDefinedOutOfRange) {
  const Tensor x = floats({kNan, kInf, -kInf, 1e30F, -1.9F});
  EXPECT_THAT(values<int64_t>(cast(x, DataType::Int64)),
              ElementsAre(0, INT64_MAX, INT64_MIN, INT64_MAX, -1));
  EXPECT_THAT(values<std::uint8_t>(cast(x, DataType::UInt8)), ElementsAre(0, 255, 0, 255, 0));
  EXPECT_THAT(values<std::int8_t>(cast(ints({200, -129}), DataType::Int8)), ElementsAre(-56, 127));
  const std::uint8_t odd_true = 2;
  EXPECT_THAT(values<int64_t>(cast(Tensor::view(DataType::Bool, {}, &odd_true), DataType::Int64)),
              ElementsAre(1));
}

TEST(Integers, WrapAroundAndNeverTrap) {
  const auto apply = [](const Operator& op, const Shape& a, const Shape& b) {
    return values<int64_t>(op({ints(a), ints(b)}));
  };
  EXPECT_THAT(apply({"Div"}, {INT64_MIN, -7, 7}, {-1, 2, -2}), ElementsAre(INT64_MIN, -3, -3));
  EXPECT_THAT(apply({"Mod"}, {INT64_MIN, -7, 7}, {-1, 2, -2}), ElementsAre(0, 1, -1));
  EXPECT_THAT(apply({"Mod", {{"fmod", 1}}}, {INT64_MIN, -7, 7}, {-1, 2, -2}),
              ElementsAre(0, -1, 1));
  EXPECT_THAT(apply({"Add"}, {INT64_MAX, INT64_MAX - 2}, {1}),
              ElementsAre(INT64_MIN, INT64_MAX - 1));
  EXPECT_THAT(apply({"Pow"}, {3, -1, 2, 2}, {39, -3, -1, INT64_MAX}),
              ElementsAre(4052555153018976267, -1, 0, 0));
  EXPECT_THAT(apply({"BitShift", {{"direction", "RIGHT"}}}, {-8, -8, 8}, {1, 64, -1}),
              ElementsAre(-4, -1, 0));
  EXPECT_THAT(values<int64_t>(Operator("Abs")({ints({INT64_MIN, -INT64_MAX})})),
              ElementsAre(INT64_MIN, INT64_MAX));
  EXPECT_THAT(
      values<bool>(Operator("Less")({list<std::uint64_t>({UINT64_MAX}), list<std::uint64_t>({1})})),
      ElementsAre(false));
  for (const char* type : {"Div", "Mod"})
    EXPECT_EQ(Operator(type).refusal({ints({1}), ints({0})}), "an integer is divided by zero");
}

TEST(Activations, AreAccurateInTheTails) {
  const auto at = [](const Operator& op, float x) { return op({floats({x})}).data<float>()[0]; };
  EXPECT_FLOAT_EQ(at({"Gelu"}, -10), -7.619853e-23F);
  EXPECT_FLOAT_EQ(at({"Sigmoid"}, -80), 1.8048514e-35F);
  EXPECT_FLOAT_EQ(at({"Softplus"}, -80), 1.8048514e-35F);
  EXPECT_FLOAT_EQ(at({"Softplus"}, 1000), 1000);
  EXPECT_FLOAT_EQ(at({"Elu"}, -1e-20F), -1e-20F);
  for (const char* type : {"Relu", "Clip", "HardSigmoid", "HardSwish", "Sign", "Mish"})
    EXPECT_THAT(at({type}, kNan), IsNan()) << type;
}

TEST(LogSoftmax, KeepsATinyLogarithm) {
  EXPECT_DOUBLE_EQ(Operator("LogSoftmax")({list<double>({0, -40})}).data<double>()[0],
                   -std::exp(-40.0));
}

TEST(Variadic, BroadcastsManyInputs) {
  std::vector<Tensor> inputs(20, floats({1, 2}));
  inputs.push_back(counting({2, 1}));
  EXPECT_THAT(values<float>(Operator("Sum")(inputs)), ElementsAre(21, 41, 22, 42));
}

TEST(Reduce, KeepsOneNanAtAnyPositionAndLength) {
  for (int64_t length = 1; length <= 40; ++length) {
    for (int64_t position = 0; position < length; ++position) {
      Tensor x = counting({length});
      x.data<float>()[position] = kNan;
      ASSERT_THAT(values<float>(Operator("ReduceMax")({x})), ElementsAre(IsNan()));
      ASSERT_THAT(values<float>(Operator("ReduceMin")({x})), ElementsAre(IsNan()));
      ASSERT_THAT(values<int64_t>(Operator("ArgMax")({x})), ElementsAre(position));
    }
  }
}

TEST(Reduce, NeitherDriftsNorOverflows) {
  EXPECT_THAT(values<float>(Operator("ReduceMean")({floats(std::vector(1 << 20, 0.1F))})),
              ElementsAre(0.1F));
  const Tensor halves = cast(floats(std::vector(100, 60000.0F)), DataType::Float16);
  EXPECT_THAT(values<float>(cast(Operator("ReduceMean")({halves}), DataType::Float32)),
              ElementsAre(60000));
  EXPECT_THAT(values<float>(Operator("ReduceLogSumExp")({floats({1000, 1000})})),
              ElementsAre(FloatEq(1000.6931472F)));
  EXPECT_THAT(values<float>(Operator("ReduceLogSumExp")({floats({-kInf, -kInf})})),
              ElementsAre(-kInf));
  EXPECT_THAT(values<int64_t>(Operator("ReduceMax")({ints({})})), ElementsAre(INT64_MIN));
}

TEST(Pools, CountThePaddingButNothingBeyondIt) {
  const Operator pool("AveragePool",
                      {{"kernel_shape", Shape{3, 3}},
                       {"strides", Shape{2, 2}},
                       {"pads", Shape{1, 1, 1, 1}},
                       {"ceil_mode", 1},
                       {"count_include_pad", 1}},
                      18);
  EXPECT_TRUE(is_close(
      pool({counting({1, 1, 4, 4})}),
      floats({14.F / 9, 30.F / 9, 2, 57.F / 9, 11, 6, 4.5, 7.5, 4}).reshaped({1, 1, 3, 3}), 1e-7F));
}

TEST(Pools, TellAPadOfZerosFromTheirOwnPadding) {
  const Tensor x = floats(std::vector(16, -1.0F)).reshaped({1, 1, 4, 4});
  const Shape three{3, 3};
  const Tensor padded = Operator("Pad")({x, ints({0, 0, 1, 1, 0, 0, 1, 1})});
  EXPECT_THAT(
      values<float>(Operator("MaxPool", {{"kernel_shape", three}, {"strides", three}})({padded})),
      ElementsAre(0, 0, 0, 0));
  const Operator padding(
      "MaxPool", {{"kernel_shape", three}, {"strides", three}, {"pads", Shape{1, 1, 1, 1}}});
  EXPECT_THAT(values<float>(padding({x})), ElementsAre(-1, -1, -1, -1));
}

TEST(Pools, VisitOnlyTheInputUnderAHugeWindow) {
  const Operator pool("MaxPool",
                      {{"kernel_shape", Shape{1 << 20, 1 << 20}}, {"auto_pad", "SAME_UPPER"}});
  EXPECT_THAT(values<float>(pool({counting({1, 1, 2, 2})})), ElementsAre(4, 4, 4, 4));
}

// <Conv(x), y> = <x, ConvTranspose(y)>, which ties each of the two kernels to the other.
TEST(Convolutions, AreAdjoint) {
  Random random(1);
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return std::inner_product(a.data<float>().begin(), a.data<float>().end(),
                              b.data<float>().begin(), 0.0);
  };
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t groups = random.integer(1, 3);
    Shape weights{groups * random.integer(1, 3), random.integer(1, 3)};
    Shape input{random.integer(1, 2), groups * weights[1]};
    Shape strides, dilations, before, after, leftover;
    for (int64_t rank = random.integer(1, 3); rank > 0; --rank) {
      const int64_t extent = ((weights.emplace_back(random.integer(1, 3)) - 1) *
                              dilations.emplace_back(random.integer(1, 2))) +
                             1;
      const int64_t padded = input.emplace_back(extent + random.integer(0, 3)) +
                             before.emplace_back(random.integer(0, 2)) +
                             after.emplace_back(random.integer(0, 2));
      leftover.push_back((padded - extent) % strides.emplace_back(random.integer(1, 3)));
    }
    before.insert(before.end(), after.begin(), after.end());
    const decltype(ops::Attributes::values) attributes{{"group", groups},
                                                       {"strides", strides},
                                                       {"dilations", dilations},
                                                       {"pads", before},
                                                       {"output_padding", leftover}};
    const Tensor x = random.floats(input);
    const Tensor w = random.floats(weights);
    const Tensor forward = Operator("Conv", attributes)({x, w});
    const Tensor y = random.floats(forward.shape());
    const Tensor backward = Operator("ConvTranspose", attributes)({y, w});
    ASSERT_EQ(backward.shape(), input);
    ASSERT_NEAR(dot(forward, y), dot(x, backward), 1e-4);
  }
}

TEST(MatMulInteger, DoesNotSaturate) {
  const Tensor a = Tensor::from({1, 64}, std::vector<std::uint8_t>(64, 255));
  const Tensor b = Tensor::from({64, 16}, std::vector<std::int8_t>(64 * 16, 127));
  EXPECT_EQ(values<std::int32_t>(Operator("MatMulInteger")({a, b})), std::vector(16, 2072640));
}

TEST(MatMul, OfNoDepthIsZero) {
  EXPECT_TRUE(same_bits(Operator("MatMul")({zeros({2, 0}), zeros({0, 3})}), zeros({2, 3})));
}

TEST(LayerNormalization, SurvivesALargeMean) {
  EXPECT_TRUE(
      is_close(Operator("LayerNormalization")({floats({40000, 40001, 40002, 40003}), floats({1})}),
               floats({-1.341635F, -0.447212F, 0.447212F, 1.341635F}), 1e-6F));
}

TEST(Opsets, KeepTheirOwnMeaning) {
  EXPECT_THAT(values<float>(Operator("Softmax", {{"axis", 1}}, 11)({zeros({2, 3, 4})})),
              Each(FloatEq(1.F / 12)));
  EXPECT_THAT(values<float>(Operator("Softmax", {{"axis", 1}}, 13)({zeros({2, 3, 4})})),
              Each(FloatEq(1.F / 3)));
  const Operator per_group("GroupNormalization", {{"num_groups", 2}, {"epsilon", 0.0F}}, 18);
  EXPECT_THAT(values<float>(per_group({counting({1, 4}), floats({1, 2}), floats({0, 10})})),
              ElementsAre(-1, 1, 8, 12));
}

TEST(TopK, PutsTheLowerIndexFirstAndNanOnTop) {
  const Tensor x = floats({1, 3, kNan, 3, 1});
  EXPECT_THAT(values<int64_t>(evaluate(*Operator("TopK").op, {x, ints({4})}, 2)[1]),
              ElementsAre(2, 1, 3, 0));
  EXPECT_THAT(
      values<int64_t>(evaluate(*Operator("TopK", {{"largest", 0}}).op, {x, ints({4})}, 2)[1]),
      ElementsAre(0, 4, 1, 3));
}

TEST(Indices, OutOfRangeAreRefused) {
  const Tensor x = counting({3});
  for (const int64_t index : Shape{3, -4, INT64_MIN}) {
    const std::string message =
        "index " + std::to_string(index) + " is out of range for an axis of size 3";
    for (const char* type : {"Gather", "GatherElements", "GatherND"})
      EXPECT_EQ(Operator(type).refusal({x, ints({index})}), message);
    EXPECT_EQ(Operator("ScatterElements").refusal({x, ints({index}), zeros({1})}), message);
    EXPECT_EQ(Operator("ScatterND").refusal({x, ints({index}), zeros({})}), message);
  }
}

TEST(Slice, ClampsExtremeBounds) {
  const auto slice = [](int64_t start, int64_t end, int64_t step) {
    return values<float>(
        Operator("Slice")({counting({4}), ints({start}), ints({end}), {}, ints({step})}));
  };
  EXPECT_THAT(slice(INT64_MAX, INT64_MIN, -1), ElementsAre(4, 3, 2, 1));
  EXPECT_THAT(slice(INT64_MAX, INT64_MIN, INT64_MIN), ElementsAre(4));
  EXPECT_THAT(slice(INT64_MIN, INT64_MAX, INT64_MAX), ElementsAre(1));
  EXPECT_THAT(slice(3, 1, 1), ElementsAre());
}

TEST(Pad, RepeatsBeyondOnePeriodAndCropsFirst) {
  const auto pad = [](const char* mode, int64_t before, int64_t after) {
    return values<float>(Operator("Pad", {{"mode", mode}})({counting({3}), ints({before, after})}));
  };
  EXPECT_THAT(pad("reflect", 5, 0), ElementsAre(2, 1, 2, 3, 2, 1, 2, 3));
  EXPECT_THAT(pad("wrap", -1, 3), ElementsAre(2, 3, 2, 3, 2));
  EXPECT_THAT(pad("edge", 2, -1), ElementsAre(1, 1, 1, 2));
  EXPECT_THAT(pad("constant", -4, 3), ElementsAre(0, 0));
}

TEST(Resize, KeepsTiesAndWholeNumbersExact) {
  // The middle of 26 positions is 12.5, which a rounded scale of 1 / 26 misses.
  for (const auto& [mode, expected] :
       {std::pair{"round_prefer_floor", 13}, {"round_prefer_ceil", 14}}) {
    EXPECT_THAT(values<float>(Operator(
                    "Resize", {{"nearest_mode", mode}})({counting({26}), {}, {}, ints({1})})),
                ElementsAre(expected));
  }
  const Operator floor(
      "Resize", {{"nearest_mode", "floor"}, {"coordinate_transformation_mode", "asymmetric"}});
  EXPECT_THAT(values<float>(floor({counting({9}), {}, floats({1.F / 3})})), ElementsAre(1, 4, 7));
  EXPECT_THAT(floor({counting({10}), {}, floats({0.7F})}).shape(), ElementsAre(7));
  const Operator symmetric("Resize", {{"nearest_mode", "floor"},
                                      {"coordinate_transformation_mode", "half_pixel_symmetric"}});
  EXPECT_THAT(values<float>(symmetric({counting({5}), {}, floats({0.7F})})), ElementsAre(1, 3, 4));
}

TEST(Resize, WorksOnAnyAxisAndSaturatesIntegers) {
  const Operator linear("Resize", {{"mode", "linear"}, {"axes", Shape{-3}}});
  EXPECT_THAT(values<float>(linear({counting({2, 1, 2}), {}, floats({2})})),
              ElementsAre(1, 2, 1.5, 2.5, 2.5, 3.5, 3, 4));
  const Tensor edge = list<std::uint8_t>({0, 255});
  EXPECT_THAT(
      values<std::uint8_t>(Operator("Resize", {{"mode", "cubic"}})({edge, {}, floats({2})})),
      ElementsAre(0, 58, 197, 255));
}

TEST(GridSample, TakesWildCoordinates) {
  const Tensor grid = floats({kInf, -1e30F, kNan}).reshaped({1, 3, 1});
  const auto sample = [&](const char* padding) {
    return values<float>(Operator("GridSample", {{"mode", "bicubic"}, {"padding_mode", padding}})(
        {counting({1, 1, 4}), grid}));
  };
  EXPECT_THAT(sample("zeros"), ElementsAre(0, 0, IsNan()));
  EXPECT_THAT(sample("border"), ElementsAre(4, 1, IsNan()));
}

TEST(Dropout, InTrainingDropsItsShareAndScalesTheRest) {
  const Operator dropout("Dropout");
  const Tensor twos = Tensor::from({10'000}, std::vector<float>(10'000, 2));
  const Tensor y = dropout({twos, floats({0.75}), list<bool>({true})});
  const auto kept = std::ranges::count(y.data<float>(), 8);
  EXPECT_NEAR(kept, 2'500, 400);  // Nine standard deviations.
  EXPECT_EQ(std::ranges::count(y.data<float>(), 0), 10'000 - kept);
  EXPECT_FALSE(same_bits(y, dropout({twos, floats({0.75}), list<bool>({true})})));
  EXPECT_THAT([&] { dropout({twos, floats({1}), list<bool>({true})}); },
              fails_with(ErrorCode::InvalidArgument, "below 1"));
}

}  // namespace
}  // namespace ferrule::testing
