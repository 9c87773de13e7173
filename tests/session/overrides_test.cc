// Weights and sizes that the options give, for each way in which a model is loaded.
#include "ferrule/plan.h"
#include "session/support/models.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// From a model and from its plan, each in this process and isolated.
void for_each_load(const Bytes& model, SessionOptions options,
                   const std::function<void(const Session&)>& check) {
  const Plan plan = Plan::build(model);
  for (const bool isolate : {false, true}) {
    options.isolate = isolate;
    check(Session(model, options));
    check(Session(plan.bytes(), options));
  }
}

Bytes product_with(const Tensor& weight) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {"rows", 32});
  model.output(model.node("MatMul", {x, model.constant(weight, "w")}));
  return model.bytes();
}

/// a - b, which both claim the same place in a file that is not there.
Bytes with_absent_file() {
  ModelBuilder model;
  for (const char* name : {"a", "b"}) {
    model.graph.add(5, tensor_header(name, DataType::Float32, {2})
                           .add(13, Proto().add(1, "location").add(2, "./absent.bin"))
                           .add(14, 1));
  }
  model.output(model.node("Sub", {"a", "b"}));
  return model.bytes();
}

TEST(Overrides, ReplaceAWeight) {
  const Tensor given = noise({32, 32}, 2);
  const Feeds feeds = {{"x", noise({3, 32}, 3)}};
  const Results expected = Session(product_with(given)).run(feeds);
  for_each_load(product_with(noise({32, 32}, 1)), {.weights = {{"w", given}, {"typo", given}}},
                [&](const Session& session) {
                  EXPECT_TRUE(same_results(session.run(feeds), expected));
                  EXPECT_THAT(session.warnings(), Contains(HasSubstr("\"typo\" is not used")));
                });
}

TEST(Overrides, RefuseAWeightOfAnotherShape) {
  EXPECT_THAT(
      [] { Session(product_with(noise({32, 2}, 1)), {.weights = {{"w", noise({32}, 1)}}}); },
      fails_with(ErrorCode::InvalidArgument, "expected float32 [32, 2], got float32 [32]"));
}

TEST(Overrides, CopyWeightsOfEveryKind) {
  for (Tensor given : {Tensor::from<std::string>({2}, {"a", "bc"}), Tensor(DataType::UInt4, {3})}) {
    const bool is_text = given.type() == DataType::String;
    if (!is_text)
      std::ranges::copy(std::array{std::byte{1}, std::byte{15}, std::byte{7}},
                        given.bytes().begin());
    ModelBuilder model(21);
    model.graph.add(5, tensor_header("w", given.type(), given.shape()));
    model.output(model.node("Identity", {"w"}), given.type());
    const Tensor result = Session(model.bytes(), {.weights = {{"w", given}}}).run({})[0];
    if (is_text) {
      EXPECT_THAT(values<std::string_view>(result), ElementsAre("a", "bc"));
    } else {
      EXPECT_TRUE(same_bits(result, given));
    }
  }
}

TEST(Overrides, StandInForExternalData) {
  Tensor a = Tensor::from<float>({2}, {5, 7});
  const Tensor b = Tensor::from<float>({2}, {1, 2});
  for (const bool isolate : {false, true}) {
    a.data<float>()[0] = 5;
    const Session session(
        with_absent_file(),
        {.isolate = isolate, .weights = {{"a", a}}, .data_files = {{"absent.bin", b.bytes()}}});
    a.data<float>()[0] = 0;
    EXPECT_THAT(values<float>(session.run({})[0]), ElementsAre(4, 5));
  }
  EXPECT_THAT(
      [&] { Session(with_absent_file(), {.data_files = {{"absent.bin", b.bytes().first(7)}}}); },
      fails_with(ErrorCode::InvalidModel, "needs at least 8 bytes: it has 7"));
}

TEST(Overrides, FixAnAxisByName) {
  for_each_load(product_with(noise({32, 4}, 1)), {.axis_sizes = {{"rows", 3}, {"absent", 1}}},
                [](const Session& session) {
                  EXPECT_EQ(describe(session.info().outputs[0]), "float32 [3, 4]");
                  EXPECT_THAT([&] { session.run({{"x", noise({2, 32}, 1)}}); },
                              fails_with(ErrorCode::InvalidArgument, "[3, 32]"));
                });
}

TEST(Overrides, FixAnAxisByDenotation) {
  ModelBuilder model;
  const Proto axes = Proto()
                         .add(1, Proto().add(2, "n").add(3, "DATA_BATCH"))
                         .add(1, Proto().add(1, 3).add(3, "DATA_CHANNEL"));
  model.graph.add(11, Proto().add(1, "x").add(2, Proto().add(1, Proto().add(1, 1).add(2, axes))));
  model.output(model.node("Relu", {"x"}));
  for_each_load(model.bytes(), {.denoted_sizes = {{"data_batch", 5}}}, [](const Session& session) {
    EXPECT_EQ(describe(session.info().inputs[0]), "float32 [5, 3]");
  });
  EXPECT_THAT([&] { Session(model.bytes(), {.denoted_sizes = {{"DATA_CHANNEL", 4}}}); },
              fails_with(ErrorCode::InvalidArgument, "cannot have the size 4"));
}

}  // namespace
}  // namespace ferrule::testing
