// Which factors of a float16 model a GPU rounds to float16 without being asked.
#include <cstdlib>

#include "ferrule/ferrule.h"
#include "gpu/drivers.h"
#include "gpu/operators/product_tiles.h"
#include "graph/evaluate.h"
#include "ops/elementwise/cast.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

class HalfModels : public ::testing::Test {
 protected:
  static Tensor narrowed(const Tensor& floats) {
    return evaluate(ops::Cast(DataType::Float16), {floats})[0];
  }

  std::string cast(const std::string& x, DataType type) {
    return model.node("Cast", {x}, {{"to", static_cast<int>(type)}});
  }

  /// A float16 of the model's, which has more bits than that as ferrule computes it.
  std::string activations(const Shape& shape) {
    const std::string name = "x" + std::to_string(feeds.size());
    feeds[name] = narrowed(random.floats(shape));
    return model.node("Sin", {model.input(name, feeds[name])});
  }

  std::string floats(const Shape& shape) {
    const std::string name = "x" + std::to_string(feeds.size());
    feeds[name] = random.floats(shape);
    return model.input(name, feeds[name]);
  }

  std::string halves(const Tensor& values) { return model.constant(narrowed(values)); }

  std::string layer() {
    return model.node("MatMul", {activations({9, 40}), halves(random.floats({40, 20}))});
  }

  /// A float16 that was beyond its range as a float32.
  std::string scaled_down() {
    const std::string large = model.node(
        "Exp",
        {model.node("Add", {cast(activations({8, 16}), DataType::Float32), model.scalar(12)})});
    return cast(model.node("Mul", {large, model.scalar(3e-6F)}), DataType::Float16);
  }

  void attend(const std::string& q) {
    const std::string p = model.node("Softmax", {model.node("MatMul", {q, activations({16, 8})})});
    output(model.node("MatMul", {p, activations({8, 16})}));
  }

  /// It comes out as it was computed, and is then divided by `unit`.
  void output(const std::string& y, float unit = 1) {
    model.output(cast(y, DataType::Float32));
    units.push_back(unit);
  }

  /// For each output, whether its factors are rounded on a device that has the tiles.
  void expect_rounded(const std::vector<bool>& rounded, std::size_t warnings = 0) const {
    const std::vector<Tensor> exact = in_units(Session(model.bytes()).run(feeds));
    const std::vector<std::string> names = test_devices("vulkan");
    for (std::size_t device = 0; device < names.size(); ++device) {
      const bool has_tiles = gpu::has_tiles(*gpu_drivers()[device], Precision::Float16);
      const Session session(model.bytes(), {.device = Device::open(names[device])});
      EXPECT_EQ(session.warnings().size(), warnings);
      const std::vector<Tensor> actual = in_units(session.run(feeds));
      for (std::size_t i = 0; i < rounded.size(); ++i) {
        EXPECT_TRUE(is_close(actual[i], exact[i], 1e-2F)) << "output " << i;
        EXPECT_EQ(!is_close(actual[i], exact[i]), rounded[i] && has_tiles) << "output " << i;
      }
    }
  }

  std::vector<Tensor> in_units(std::vector<Tensor> outputs) const {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      for (float& x : outputs[i].data<float>()) x /= units[i];
    }
    return outputs;
  }

  Random random{0};
  ModelBuilder model;
  Feeds feeds;
  std::vector<float> units;
};

TEST_F(HalfModels, GetHalfFactors) {
  output(layer());
  output(model.node("MatMul", {activations({9, 40}), activations({40, 20})}));
  for (const char* op : {"Conv", "ConvTranspose"}) {
    output(model.node(op, {activations({1, 8, 5, 5}), halves(random.floats({8, 8, 3, 3}))}));
  }
  expect_rounded({true, true, true, true});
}

TEST_F(HalfModels, AreCheckedLikeOthers) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const bool is_faulty = std::getenv("CUDA_DOUBLE_WRONG_MMA") != nullptr;
  output(layer());
  expect_rounded({!is_faulty}, is_faulty ? 1 : 0);
}

TEST_F(HalfModels, KeepALayerInFloat32) {
  output(layer());
  output(model.node("MatMul", {floats({9, 40}), model.constant(random.floats({40, 20}))}));
  expect_rounded({false, false});
}

TEST_F(HalfModels, KeepALayerInFloat32WhoseWeightsAreCastLikeItsInput) {
  output(layer());
  const std::string x = floats({9, 40});
  const std::string weights = model.node("CastLike", {model.constant(random.floats({40, 20})), x});
  output(model.node("MatMul", {x, weights}));
  expect_rounded({false, false});
}

TEST_F(HalfModels, KeepAProductInFloat32AndStillRoundTheirLayers) {
  output(layer());
  output(model.node("MatMul", {floats({9, 40}), floats({40, 20})}));
  expect_rounded({true, false});
}

TEST_F(HalfModels, KeepWeightsThatAFoldedScaleHasMovedOutOfRange) {
  const auto scaled = [&](float x_size, float weights_size, float scale) {
    const std::string x =
        model.node("Mul", {activations({9, 40}), halves(Tensor::from<float>({}, {x_size}))});
    const std::string y =
        model.node("MatMul", {x, halves(random.floats({40, 20}, -weights_size, weights_size))});
    output(model.node("Mul", {y, halves(Tensor::from<float>({}, {scale}))}),
           x_size * weights_size * scale);
  };
  scaled(1, 1, 0.3F);
  scaled(0.001F, 300, 900);
  scaled(1000, 0.001F, 0.0003F);
  expect_rounded({true, false, false});
}

TEST_F(HalfModels, KeepQueriesThatFitOnlyOnceTheyAreScaled) {
  attend(scaled_down());
  expect_rounded({false});
}

TEST_F(HalfModels, KeepSuchQueriesWhenTheyAreScaledAgain) {
  attend(model.node("Mul", {scaled_down(), halves(Tensor::from<float>({}, {1}))}));
  expect_rounded({false});
}

}  // namespace
}  // namespace ferrule::testing
