#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// Deformable attention, spelt in the ways that exporters have.
struct Deformable {
  static constexpr int64_t kHeads = 2;
  static constexpr int64_t kChannels = 3;
  static constexpr int64_t kQueries = 5;
  static constexpr int64_t kPoints = 2;
  static constexpr int64_t kPixels = 12 + 12;

  Value* slice(Value* x, int64_t axis, int64_t start, int64_t end, int64_t step = 1) {
    return s("Slice",
             {x, s.integers({start}), s.integers({end}), s.integers({axis}), s.integers({step})});
  }

  Value* picture(Value* values, int64_t level) {
    const int64_t start = 12 * (swaps_levels ? 1 - level : level);
    Value* part =
        stacks ? s.transpose(s.reshape(slice(values, 1, start, start + 12), {0, 0, -1}), {0, 2, 1})
               : slice(s.reshape(s.transpose(values, {0, 2, 3, 1}), {-1, kChannels, kPixels}), 2,
                       start, start + 12);
    if (reverses_batch) part = slice(part, 0, -1, INT64_MIN, -1);
    return s.reshape(part, {-1, kChannels, 3 - level, 4 + (2 * level)});
  }

  Value* grid() {
    Shape shape = {batch, kQueries, kHeads, 2 * kPoints, 2};
    Shape boxes = {batch, kQueries, 1, 1, 2};
    if (stacks) {
      shape = {batch, kQueries, kHeads, 2, kPoints, 2};
      boxes = {batch, kQueries, 1, origin_levels, 1, 2};
    }
    Value* offsets = s.mul(s.div(s.input(shape), 4), s.input(boxes, 1));
    return s("Sub", {s.mul(s.add(s.input(boxes, 1), s.mul(offsets, 0.5F)), 2), s.number(1)});
  }

  Value* points(Value* all, int64_t level) {
    if (stacks) {
      Value* own = s("Gather", {all, s.constant(Tensor::from<int64_t>({}, {level}))},
                     {{"axis", int64_t{3}}});
      return s.reshape(s.transpose(own, {0, 2, 1, 3, 4}), {-1, kQueries, kPoints, 2});
    }
    Value* by_head = s.reshape(s.transpose(all, {0, 2, 1, 3, 4}), {-1, kQueries, 2 * kPoints, 2});
    return s.node("Split", {by_head, s.integers({kPoints, kPoints})}, {{"axis", int64_t{2}}},
                  2)[level];
  }

  std::string fused(passes::Target target = passes::Target::Gpu) {
    Value* values = s.input({batch, kPixels, kHeads, kChannels});
    Value* all = grid();
    Sketch::Values samples;
    for (const int64_t level : {0, 1}) {
      Value* sample = s("GridSample", {picture(values, level), points(all, level)}, sampling);
      samples.push_back(stacks ? s("Unsqueeze", {sample, s.integers({stack_axis})}) : sample);
    }
    Value* joined = s.reshape(s.concat(samples, stacks ? stack_axis : -1), {0, 0, 0, -1});
    Value* weights =
        s("Softmax", {s.input({batch, kQueries, kHeads, 2 * kPoints})}, {{"axis", softmax_axis}});
    weights = s.reshape(s.transpose(weights, weight_order), {-1, 1, kQueries, 2 * kPoints});
    Value* sums =
        s("ReduceSum", {s.mul(joined, weights), s.integers({-1})}, {{"keepdims", int64_t{0}}});
    if (keeps_sums) s.keep(sums);
    return s.fused(s.transpose(s.reshape(sums, {-1, kHeads * kChannels, kQueries}), {0, 2, 1}),
                   target);
  }

  int64_t batch = 1;
  bool stacks = false;
  int64_t stack_axis = 3;
  int64_t origin_levels = 1;
  int64_t softmax_axis = -1;
  Shape weight_order = {0, 2, 1, 3};
  bool swaps_levels = false;
  bool reverses_batch = false;
  bool keeps_sums = false;
  Sketch::Attributes sampling = {};
  Sketch s = {};
};

TEST(DeformableAttention, IsOneOperatorAtAnyBatch) {
  for (const int64_t batch : {1, 3, -3}) {
    EXPECT_EQ(Deformable{.batch = batch}.fused(), "DeformableAttention");
    EXPECT_EQ((Deformable{.batch = batch, .stacks = true}.fused()),
              "Reshape Reshape Reshape DeformableAttention");
  }
}

TEST(DeformableAttention, LeavesWhatItCannotTakeOutside) {
  const std::string by_level = Deformable{.batch = 2, .stacks = true, .origin_levels = 2}.fused();
  EXPECT_EQ(by_level, "FusedElementwise Reshape DeformableAttention");
  EXPECT_EQ(Deformable{.softmax_axis = 2}.fused(), "Softmax DeformableAttention");
  EXPECT_THAT((Deformable{.batch = -2, .keeps_sums = true}.fused()), Not(HasSubstr("GridSample")));
}

TEST(DeformableAttention, NearMissesStay) {
  const auto expect_unfused = [](Deformable model) {
    EXPECT_THAT(model.fused(), HasSubstr("ReduceSum"));
  };
  expect_unfused({.stacks = true, .stack_axis = 4});
  expect_unfused({.weight_order = {0, 3, 1, 2}});
  expect_unfused({.batch = 2, .weight_order = {2, 0, 1, 3}});
  expect_unfused({.swaps_levels = true});
  expect_unfused({.batch = 2, .stacks = true, .reverses_batch = true});
  expect_unfused({.sampling = {{"align_corners", int64_t{1}}}});
  expect_unfused({.sampling = {{"mode", std::string("nearest")}}});
  expect_unfused({.sampling = {{"padding_mode", std::string("border")}}});
  EXPECT_THAT(Deformable{}.fused(passes::Target::Cpu), HasSubstr("GridSample"));
}

}  // namespace
}  // namespace ferrule::testing
