// The kernel for deformable attention, against the plain kernels of the operators that it replaces.
#include <numeric>

#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"

namespace ferrule::testing {
namespace {

struct Sizes {
  explicit Sizes(Random& random)
      : batch(random.integer(1, 3)),
        queries(random.integer(2, 9)),
        heads(random.integer(2, 3)),
        channels(random.pick({1, 3, 4, 8, 32})) {
    for (int64_t level = random.integer(1, 4); level > 0; --level) {
      heights.push_back(random.integer(1, 6));
      areas.push_back(heights.back() * random.integer(1, 6));
      points.push_back(random.pick({1, 3, 4, 6}));
    }
  }

  Shape values() const { return {batch, std::reduce(areas.begin(), areas.end()), heads, channels}; }
  Shape weights() const {
    return {batch, queries, heads, std::reduce(points.begin(), points.end())};
  }
  Shape grid() const { return {batch, queries, heads, weights().back(), 2}; }

  int64_t batch;
  int64_t queries;
  int64_t heads;
  int64_t channels;
  Shape heights;
  Shape areas;
  Shape points;
};

std::string attend(GpuTrial& t, const Sizes& sizes, const std::string& values,
                   const std::string& weights, const std::string& grid) {
  const auto turned = [&](const std::string& x, const Shape& order) {
    return t.node("Transpose", {x}, {{"perm", order}});
  };
  const auto shaped = [&](const std::string& x, const Shape& shape) {
    return t.node("Reshape", {x, t.integers(shape)});
  };
  const auto part = [&](const std::string& x, const Shape& lengths, std::size_t level) {
    const int64_t start = std::reduce(lengths.data(), lengths.data() + level);
    return t.node("Slice",
                  {x, t.integers({start}), t.integers({start + lengths[level]}), t.integers({2})});
  };
  const int64_t rows = sizes.batch * sizes.heads;
  const std::string pixels = shaped(turned(values, {0, 2, 3, 1}), {rows, sizes.channels, -1});
  const std::string points = shaped(turned(grid, {0, 2, 1, 3, 4}), {rows, sizes.queries, -1, 2});
  Names samples;
  for (std::size_t level = 0; level < sizes.areas.size(); ++level) {
    const std::string picture =
        shaped(part(pixels, sizes.areas, level), {0, 0, sizes.heights[level], -1});
    samples.push_back(t.node("GridSample", {picture, part(points, sizes.points, level)}));
  }
  const std::string terms =
      t.node("Mul", {t.node("Concat", samples, {{"axis", int64_t{3}}}),
                     shaped(turned(weights, {0, 2, 1, 3}), {rows, 1, sizes.queries, -1})});
  const std::string sums = t.node("ReduceSum", {terms, t.integers({3})});
  return turned(shaped(sums, {sizes.batch, -1, sizes.queries}), {0, 2, 1});
}

/// `x`, by way of an operator that keeps its layout and that no view can be merged across.
std::string computed(GpuTrial& t, const std::string& x) { return t.node("Neg", {x}); }

TEST(GpuKernels, DeformableAttention) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    GpuTrial t(seed);
    const Sizes sizes(t.random);
    std::string grid =
        seed % 4 == 0 ? computed(t, awkward(t, sizes.grid())) : t.scattered(sizes.grid());
    for (int64_t factors = t.random.integer(0, 3); factors > 0; --factors) {
      grid = t.node("Mul", {grid, t.scattered(shrunk(t.random, sizes.grid()), 0.5F, 1.2F)});
    }
    if (t.random.flip())
      grid = t.node("Add", {t.scattered(shrunk(t.random, sizes.grid()), 0, 1), grid});
    grid = t.node("Sub", {t.node("Mul", {grid, t.scalar(1.5F)}), t.scalar(0.25F)});
    const std::string weights = t.random.flip()
                                    ? t.node("Softmax", {t.scattered(sizes.weights(), 95, 100)})
                                    : computed(t, t.scattered(sizes.weights()));
    t.result(attend(t, sizes, computed(t, t.scattered(sizes.values())), weights, grid), 2);
    std::set<std::string> kernels;
    t.check(kernels);
    EXPECT_THAT(kernels, ::testing::Contains("deformable attention")) << "seed " << seed;
  }
}

TEST(GpuKernels, DeformableAttentionIgnoresValuesThatNoPointReaches) {
  try_kernel("deformable attention", 4, [](GpuTrial& t) {
    const Sizes sizes(t.random);
    const std::string infinities = t.node("Exp", {t.scattered(sizes.values(), 100, 200)});
    t.output(attend(t, sizes, infinities, computed(t, t.scattered(sizes.weights())),
                    t.node("Add", {t.scattered(sizes.grid(), 0, 1e30F), t.scalar(4)})));
  });
}

TEST(GpuKernels, DeformableAttentionBetweenRoundedProducts) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 6; ++seed) {
    GpuTrial t(seed);
    const Sizes sizes(t.random);
    const int64_t width = sizes.heads * sizes.channels;
    const std::string projected = t.node(
        "MatMul", {t.scattered({sizes.batch, sizes.values()[1], 8}), t.weights({8, width}, 0.3F)});
    const std::string values = t.node("Reshape", {projected, t.integers(sizes.values())});
    const std::string sums =
        attend(t, sizes, values, t.node("Softmax", {t.scattered(sizes.weights())}),
               computed(t, t.scattered(sizes.grid())));
    t.output(t.node("MatMul", {sums, t.weights({width, 8}, 0.3F)}));
    for (const auto& driver : gpu_drivers()) t.check_on(driver, kernels, 3e-3F, Precision::Float16);
  }
  EXPECT_THAT(kernels, ::testing::Contains("deformable attention"));
}

}  // namespace
}  // namespace ferrule::testing
