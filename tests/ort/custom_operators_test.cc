// Libraries of custom operators, through the C interface and through ferrule's own.
#include <thread>

#include "client.h"
#include "ferrule/ferrule.h"
#include "session/support/process.h"
#include "support/tensors.h"

namespace ferrule::ort {
namespace {

using testing::fails_with;
using testing::values;

Bytes scaling(DataType type = DataType::Float32, const testing::Names& inputs = {"x"},
              const std::vector<testing::Attribute>& attributes = {{"factor", 3.F}}) {
  ModelBuilder model;
  model.input("x", type, {"n"});
  model.constant(Tensor::from<float>({1}, {10}), "bias");
  model.named_node("test.Scale", inputs, {"y"}, attributes);
  model.output("y", type);
  return model.bytes();
}

Held<OrtSessionOptions> options_with_library() {
  Held<OrtSessionOptions> options = new_options();
  ok(api().RegisterCustomOpsLibrary_V2(options, std::filesystem::path(OPERATOR_LIBRARY).c_str()));
  return options;
}

SessionOptions with_library() { return {.operators = load_operator_library(OPERATOR_LIBRARY)}; }

TEST(OperatorLibrary, ServesEachTypeWithItsOverload) {
  const auto options = options_with_library();
  EXPECT_THAT(elements(run(load(scaling(), options), list_of({1, 2}))), ElementsAre(3, 6));
  EXPECT_THAT(elements(run(load(scaling(DataType::Float32, {"x", "bias"}), options), list_of({1}))),
              ElementsAre(13));
  EXPECT_THAT(
      elements<double>(run(load(scaling(DataType::Float64), options), list_of<double>({4}))),
      ElementsAre(12));
}

TEST(OperatorLibrary, BelongsToTheSessionsOfItsOptions) {
  load(scaling(), options_with_library());
  EXPECT_THAT([] { load(scaling()); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("test.Scale (node \"y\")")));
}

TEST(OperatorLibrary, LearnsAboutItsNode) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Int64, {1});
  model.named_node("test.Describe", {x, model.integers({1, 2, 3}), x}, {"y"},
                   {{"sizes", Shape{4, 5}}});
  model.output("y", DataType::String);
  const Session session(model.bytes(), with_library());
  EXPECT_THAT(values<std::string_view>(session.run({{"x", Tensor(DataType::Int64, {1})}})[0]),
              ElementsAre("y 4 5 input weight of 3 input"));
}

TEST(OperatorLibrary, RefusesNodesThatItDoesNotFit) {
  const auto refused = [](const Bytes& model, ErrorCode code, const std::string& cause) {
    EXPECT_THAT([&] { Session(model, with_library()); },
                fails_with(code, "node \"y\" (test.Scale): " + cause));
  };
  using enum ErrorCode;
  refused(scaling(DataType::Int32), InvalidModel, "input 0: expected float32, got int32");
  refused(scaling(DataType::Float32, {"", "x"}), InvalidModel, "input 0 is missing");
  refused(scaling(DataType::Float32, {"x", "x", "x"}), InvalidModel, "expected at most 2 inputs");
  refused(scaling(DataType::Float32, {"x"}, {}), Failed,
          "KernelInfoGetAttribute_float: the node has no attribute \"factor\"");
}

TEST(OperatorLibrary, NamesTheNodeThatFailsAndGoesOn) {
  for (const DataType type : {DataType::Float32, DataType::Float64}) {  // A status, and a throw.
    const Session session(scaling(type), with_library());
    EXPECT_THAT(
        [&] { session.run({{"x", Tensor(type, {0})}}); },
        fails_with(type == DataType::Float32 ? ErrorCode::InvalidArgument : ErrorCode::Failed,
                   "node \"y\" (test.Scale): nothing to scale"));
    EXPECT_THAT(session.run({{"x", Tensor(type, {2})}})[0].shape(), ElementsAre(2));
  }
}

TEST(OperatorLibrary, SaysWhyItCannotBeLoaded) {
  EXPECT_THAT([] { load_operator_library("no/such/library"); },
              fails_with(ErrorCode::NotFound, "cannot load the library of operators"));
  EXPECT_THAT([] { load_operator_library(NO_OPERATOR_LIBRARY); },
              fails_with(ErrorCode::InvalidArgument, "does not export RegisterCustomOps"));
  EXPECT_THAT(outcome(api().RegisterCustomOpsUsingFunction(new_options(), "Unheard")),
              HasSubstr("no loaded library exports \"Unheard\""));
}

TEST(OperatorLibrary, NeedsNoLockAndOutlivesItsOptions) {
  const auto shared = load(scaling(), options_with_library());
  testing::on_threads(8, [&](int thread) {
    const auto value = static_cast<float>(thread);
    for (int turn = 0; turn < 40; ++turn) {
      const auto session = turn % 8 == 0 ? load(scaling(), options_with_library()) : shared;
      ASSERT_EQ(elements(run(session, list_of(Floats(64 + thread, value)))),
                Floats(64 + thread, 3 * value));
    }
  });
}

TEST(OperatorLibrary, MayBeInUseAtExit) {
  for (const char* thread : {"main", "other"}) {
    const auto [status, output] =
        testing::run_program({EXIT_IN_OPERATOR, OPERATOR_LIBRARY, thread});
    EXPECT_EQ(status, 42) << thread << ": " << output;
  }
}

TEST(OperatorLibrary, CrashesOnlyTheWorkerOfAnIsolatedSession) {
  SessionOptions options = with_library();
  options.isolate = true;
  const Session session(scaling(), options);
  const auto scaled = [&](float x) {
    return values<float>(session.run({{"x", Tensor::from<float>({1}, {x})}})[0]);
  };
  EXPECT_THAT([&] { scaled(666); }, fails_with(ErrorCode::WorkerCrashed, "worker"));
  EXPECT_THAT(scaled(2), ElementsAre(6));
}

TEST(GivenWeights, ReplaceTheModelsOwn) {
  ModelBuilder model;
  model.input("x", DataType::Float32, {"n"});
  model.named_node("Add", {"x", model.constant(Tensor::from<float>({1}, {1}), "w")}, {"y"});
  model.output("y");
  const auto options = new_options();
  ok(api().AddInitializer(options, "w", list_of({5})));
  EXPECT_THAT(outcome(api().AddInitializer(options, "w", list_of({6}))), HasSubstr("already"));
  EXPECT_THAT(elements(run(load(model.bytes(), options), list_of({1, 2}))), ElementsAre(6, 7));
}

}  // namespace
}  // namespace ferrule::ort
