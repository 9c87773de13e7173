// Building plans, and loading those that are sound, stale, damaged and forged.
#include <limits>

#include "ferrule/ferrule.h"
#include "session/compile.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/plan_bytes.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Sections = std::vector<PlanSection>;

std::string plan_text(const Plan& plan) {
  return {reinterpret_cast<const char*>(plan.bytes().data()), plan.bytes().size()};
}

Session load_text(const std::string& plan, const SessionOptions& options = {}) {
  return Session(std::as_bytes(std::span(plan)), options);
}

PlanSection& first_of(Sections& sections, std::string_view kind) {
  return sections.at(std::ranges::find(sections, kind, &PlanSection::kind) - sections.begin());
}

void scribble_on(Sections& sections, std::string_view kind) {
  for (PlanSection& section : sections) {
    if (section.kind == kind) std::ranges::fill(section.bytes, '\x3c');
  }
}

/// Each way to pack weights, at widths that need padding.
Bytes odd_widths() {
  ModelBuilder model;
  std::string x = model.input("x", DataType::Float32, {"batch", 3, "height", "width"});
  unsigned seed = 0;
  const auto weights = [&](Shape shape) { return model.constant(noise(std::move(shape), seed++)); };
  const Attribute same_size("pads", Shape{1, 1, 1, 1});
  x = model.node("Conv", {x, weights({37, 3, 3, 3}), weights({37})}, {same_size});
  x = model.node("Conv", {x, weights({42, 37, 3, 3})}, {same_size});
  x = model.node("Conv", {x, weights({12, 7, 3, 3})}, {same_size, {"group", 6}});
  x = model.node("ConvTranspose", {x, weights({12, 7, 2, 2})}, {{"strides", Shape{2, 2}}});
  x = model.node("Flatten", {model.node("GlobalAveragePool", {x})});
  x = model.node("MatMul", {x, weights({7, 53})});
  model.output(model.node("Gemm", {x, weights({11, 53})}, {{"transB", 1}}));
  return model.bytes();
}

TEST(Plans, ThirtyTwoThreadsBuildTheSameBytes) {
  for (const Bytes& model : {network(), odd_widths()}) {
    std::vector<std::string> plans(32);
    std::vector<Results> results(32);
    on_threads(32, [&](int index) {
      const Plan plan = Plan::build(Bytes(model), {.threads = index % 4});
      plans[index] = plan_text(plan);
      results[index] = Session(plan.bytes()).run(picture(1));
    });
    const Results expected = Session(model).run(picture(1));
    for (int index = 0; index < 32; ++index) {
      EXPECT_TRUE(plans[index] == plans[0]) << index;
      EXPECT_TRUE(same_results(results[index], expected)) << index;
    }
  }
}

TEST(Plans, AreAsTheFormatSaysAndBuildIntoThemselves) {
  const Plan plan = Plan::build(network());
  EXPECT_TRUE(plan_of(sections_in(plan_text(plan))) == plan_text(plan));
  EXPECT_TRUE(plan_text(Plan::build(plan.bytes())) == plan_text(plan));
  EXPECT_EQ(ModelInfo::read(plan.bytes()).operators, ModelInfo::read(network()).operators);
  EXPECT_EQ(PlanInfo::read(plan.bytes())->release, version());
  EXPECT_FALSE(PlanInfo::read(network()));
}

TEST(Plans, GiveTheModelsBitsFromBytesFilesAndMappings) {
  const TemporaryFolder folder;
  for (const Bytes& model : {network(), odd_widths()}) {
    const Plan plan = Plan::build(model);
    plan.save(folder.path / "a.plan");
    const std::vector<Session> sessions = {Session(plan.bytes()), Session(folder.path / "a.plan"),
                                           Session(folder.path / "a.plan", {.map_weights = true})};
    for (const Feeds& feeds : {picture(1), picture(2, 19, 13, 2)}) {
      const Results expected = Session(model).run(feeds);
      for (const Session& session : sessions) {
        EXPECT_THAT(session.warnings(), IsEmpty());
        EXPECT_TRUE(same_results(session.run(feeds), expected));
      }
    }
  }
}

TEST(Plans, RunFromTheirPackedWeights) {
  const Results expected = Session(odd_widths()).run(picture(1));
  Sections sections = sections_in(plan_text(Plan::build(odd_widths())));
  EXPECT_EQ(first_of(sections, "unread").bytes, std::string(6, 1));
  scribble_on(sections, "weight");
  EXPECT_TRUE(same_results(load_text(plan_of(sections)).run(picture(1)), expected));
  scribble_on(sections, "packed");
  EXPECT_FALSE(same_results(load_text(plan_of(sections)).run(picture(1)), expected));
}

Bytes byte_layer() {
  ModelBuilder model;
  std::vector<std::uint8_t> weights(std::size_t{3} * 21);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<std::uint8_t>(i * 37);
  const std::string x = model.input("x", DataType::Float32, {"batch", 3, "height", "width"});
  const std::string bytes = model.node("QuantizeLinear", {x, model.scalar(0.01F)});
  const std::string filters = model.constant(Tensor::from({21, 3, 1, 1}, weights));
  model.output(model.node("ConvInteger", {bytes, filters}), DataType::Int32);
  return model.bytes();
}

TEST(Plans, RunFromTheirPackedBytes) {
  const Results expected = Session(byte_layer()).run(picture(1));
  Sections sections = sections_in(plan_text(Plan::build(byte_layer())));
  scribble_on(sections, "weight");
  const Session session = load_text(plan_of(sections));
  EXPECT_THAT(session.warnings(), IsEmpty());
  EXPECT_TRUE(same_results(session.run(picture(1)), expected));
  scribble_on(sections, "packed");
  EXPECT_FALSE(same_results(load_text(plan_of(sections)).run(picture(1)), expected));
}

TEST(Plans, StillReadAWeightThatIsNotOnlyPacked) {
  using Use = std::string (*)(ModelBuilder&);
  const std::vector<Use> second_uses = {
      [](ModelBuilder&) { return std::string("w"); },
      [](ModelBuilder& m) { return m.node("Gather", {"w", m.integers({3})}); },
      [](ModelBuilder& m) {
        return m.node("Clip", {"x", "", m.node("ReduceMax", {"w"}, {{"keepdims", 0}})});
      },
      [](ModelBuilder& m) { return m.node("MatMul", {"x", m.node("Identity", {"w"})}); },
      [](ModelBuilder& m) { return m.node("MatMul", {m.constant(noise({1, 20}, 3)), "w"}); },
      [](ModelBuilder& m) { return m.node("Gemm", {"x", "w"}, {{"transB", 1}}); },
      [](ModelBuilder& m) {
        return m.node("Gemm", {m.node("Abs", {"x"}), "w"}, {{"alpha", 3.0F}});
      },
      [](ModelBuilder& m) {
        ModelBuilder body = m.body();
        body.output(body.node("Gemm", {"x", "w"}, {{"alpha", 3.0F}}));
        const std::string sum = m.node("ReduceSum", {"x"}, {{"keepdims", 0}});
        return m.node("If", {m.node("Less", {sum, m.scalar(0)})},
                      {{"then_branch", body.graph}, {"else_branch", body.graph}});
      },
  };
  const Feeds feeds = {{"x", noise({2, 20}, 1)}};
  for (std::size_t i = 0; i < second_uses.size(); ++i) {
    ModelBuilder model;
    model.output(model.node(
        "MatMul", {model.input("x", feeds.at("x")), model.constant(noise({20, 20}, 2), "w")}));
    model.output(second_uses[i](model));
    const Session session(Plan::build(model.bytes()).bytes());
    EXPECT_THAT(session.warnings(), IsEmpty()) << i;
    EXPECT_TRUE(same_results(session.run(feeds), Session(model.bytes()).run(feeds))) << i;
  }
}

TEST(Plans, KeepAScaleThatOnlyTheRealWeightsRefuse) {
  Tensor weights = noise({20, 20}, 2);
  weights.data<float>()[7] = std::numeric_limits<float>::max();
  const Feeds feeds = {{"x", noise({2, 20}, 1)}};
  ModelBuilder model;
  model.output(model.node("Gemm", {model.input("x", feeds.at("x")), model.constant(weights)},
                          {{"alpha", 3.0F}}));
  EXPECT_TRUE(same_results(Session(Plan::build(model.bytes()).bytes()).run(feeds),
                           Session(model.bytes()).run(feeds)));
}

TEST(Plans, FromAnotherReleaseOrProcessorAreCompiledAgainWithOneNotice) {
  const Results expected = Session(network()).run(picture(1));
  const Sections sound = sections_in(plan_text(Plan::build(network())));
  for (const auto& [line, notice] : {std::pair{"release=0.0.1\n", "built by ferrule 0.0.1 for cpu"},
                                     {"target=cpu (abacus)\n", "for cpu (abacus), and this is"},
                                     {"fingerprint=0\n", "another build of ferrule"}}) {
    Sections sections = sound;
    first_of(sections, "build").bytes.insert(0, std::string("future=1\n") + line);
    scribble_on(sections, "packed");
    first_of(sections, "unread").bytes = "whatever that release kept";
    sections.push_back({"future", "?"});
    const Session session = load_text(plan_of(sections));
    EXPECT_THAT(session.warnings(),
                ElementsAre(AllOf(HasSubstr(notice), HasSubstr("compiled again"))));
    EXPECT_TRUE(same_results(session.run(picture(1)), expected));
  }
}

TEST(Plans, FollowTheSessionsOptionsAndKeepTheirOwn) {
  const Bytes model = odd_widths();
  const Plan plan = Plan::build(model);
  for (const SessionOptions& options : {SessionOptions{.device = Device::reference()},
                                        {.optimize = false},
                                        {.winograd = false},
                                        {.precision = Precision::Fast},
                                        {.extra_outputs = {"v2"}}}) {
    const Session session(plan.bytes(), options);
    EXPECT_THAT(session.warnings(), ElementsAre(HasSubstr("compiled again")));
    EXPECT_TRUE(same_results(session.run(picture(1)), Session(model, options).run(picture(1))));
  }

  const Plan exact = Plan::build(model, {.winograd = false, .precision = Precision::Float16});
  EXPECT_THAT(exact.warnings(), ElementsAre(HasSubstr("computes in float32")));
  EXPECT_EQ(PlanInfo::read(Plan::build(exact.bytes()).bytes())->precision, Precision::Float16);
  const Session session(exact.bytes());
  EXPECT_THAT(session.warnings(), IsEmpty());
  const Results results = session.run(picture(1));
  EXPECT_TRUE(same_results(results, Session(model, {.winograd = false}).run(picture(1))));
}

TEST(Plans, KeepTheFastPrecisionAndServeNoOtherWithItsWeights) {
  const Bytes model = odd_widths();
  const Plan plan = Plan::build(model, {.precision = Precision::Fast});
  EXPECT_THAT(plan.warnings(), IsEmpty());
  EXPECT_EQ(PlanInfo::read(plan.bytes())->precision, Precision::Fast);
  const Results fast = Session(model, {.precision = Precision::Fast}).run(picture(1));
  for (const Precision precision : {Precision::Float32, Precision::Fast}) {
    const Session session(plan.bytes(), {.precision = precision});
    EXPECT_THAT(session.warnings(), IsEmpty());
    EXPECT_TRUE(same_results(session.run(picture(1)), fast));
  }

  const Session other(plan.bytes(), {.precision = Precision::Tf32});
  EXPECT_THAT(other.warnings(), ElementsAre(HasSubstr("was built with precision fast")));
  EXPECT_TRUE(same_results(other.run(picture(1)), Session(model).run(picture(1))));
}

TEST(Plans, WithAForgedCompiledFormFallBackOnTheirModel) {
  const Results expected = Session(network()).run(picture(1));
  const Sections sound = sections_in(plan_text(Plan::build(network())));
  using Forgery = void (*)(Sections&);
  const std::vector<Forgery> forgeries = {
      [](Sections& all) { all.pop_back(); },
      [](Sections& all) { all.push_back({"packed", "more"}); },
      [](Sections& all) { first_of(all, "packed").bytes.resize(4); },
      [](Sections& all) { first_of(all, "packed").bytes += "more"; },
  };
  for (std::size_t i = 0; i < forgeries.size(); ++i) {
    Sections sections = sound;
    forgeries[i](sections);
    const Session session = load_text(plan_of(sections));
    EXPECT_THAT(session.warnings(), ElementsAre(HasSubstr("does not fit"))) << i;
    EXPECT_TRUE(same_results(session.run(picture(1)), expected)) << i;
  }
}

TEST(Plans, CannotPassOffAWeightThatIsReadAsUnread) {
  const Tensor weights = noise({400}, 1);
  ModelBuilder model;
  model.output(
      model.node("Mul", {model.input("x", DataType::Float32, {1}), model.constant(weights)}));
  Sections sections = sections_in(plan_text(Plan::build(model.bytes())));
  first_of(sections, "unread").bytes.at(0) = 1;
  const Session session = load_text(plan_of(sections));
  EXPECT_THAT(session.warnings(), ElementsAre(HasSubstr("does not fit")));
  EXPECT_TRUE(same_results(session.run({{"x", Tensor::from<float>({1}, {1})}}), {weights}));
}

TEST(Plans, HaveTheirContentsCheckedPastTheChecksums) {
  const std::string plan = plan_text(Plan::build(network()));
  const auto expect_refusal = [&](const char* reason, void (*forge)(Sections&)) {
    Sections sections = sections_in(plan);
    forge(sections);
    EXPECT_THAT([&] { load_text(plan_of(sections)); }, fails_with(ErrorCode::InvalidModel, reason));
  };
  expect_refusal("one section \"build\"", [](Sections& all) { all.clear(); });
  expect_refusal("one section \"model\"", [](Sections& all) { all.push_back({"model"}); });
  expect_refusal("the model gives 5",
                 [](Sections& all) { first_of(all, "weight").bytes.resize(5); });
  expect_refusal("flags", [](Sections& all) { first_of(all, "unread").bytes.clear(); });
  expect_refusal("none of the plan's 0 weights", [](Sections& all) {
    std::erase_if(all, [](const PlanSection& each) { return each.kind == "weight"; });
    first_of(all, "unread").bytes.clear();
  });

  std::string forged = plan;
  put_number(forged, kPlanRow + 8, ~std::uint64_t{0});
  EXPECT_THAT([&] { load_text(with_sound_table(forged)); },
              fails_with(ErrorCode::InvalidModel, "truncated"));
  put_number(forged, 8, std::uint32_t{2});
  EXPECT_THAT([&] { load_text(forged); },
              fails_with(ErrorCode::Unsupported, "format has version 2"));
}

TEST(Plans, RefuseEveryChangedByteAndEveryOtherLength) {
  ModelBuilder model;
  model.output(model.node("MatMul", {model.input("x", DataType::Float32, {1, 17}),
                                     model.constant(noise({17, 16}, 0))}));
  const std::string plan = plan_text(Plan::build(model.bytes()));
  const SessionOptions options{.device = Device::cpu(1)};
  for (std::size_t i = 0; i < plan.size(); i += i < 512 ? 1 : 31) {
    std::string changed = plan;
    changed[i] = static_cast<char>(changed[i] ^ (1 << i % 8));
    EXPECT_THROW(load_text(changed, options), Error) << i;
    if (i < kPlanMagic.size()) continue;
    EXPECT_THAT([&] { load_text(plan.substr(0, i), options); },
                fails_with(ErrorCode::InvalidModel, "truncated"))
        << i;
  }
  EXPECT_THAT([&] { load_text(plan + "\n"); }, fails_with(ErrorCode::InvalidModel, "damaged"));

  const TemporaryFolder folder;
  for (const std::size_t i : {plan.size() / 3, plan.size() - 1}) {
    folder.write("a.plan", std::string(plan).replace(i, 1, 1, static_cast<char>(~plan[i])));
    for (const bool mapped : {false, true}) {
      EXPECT_THAT([&] { Session(folder.path / "a.plan", {.map_weights = mapped}); },
                  fails_with(ErrorCode::InvalidModel, "a.plan\": it is damaged"));
    }
  }
}

TEST(Plans, ListAllProblemsAtOnce) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {2, 3});
  model.named_node("Relu", {x}, {"fine"});
  model.named_node("Frobnicate", {"fine"}, {"unknown"});
  model.named_node("Relu", {"unknown"}, {"not to blame"});
  model.named_node("Resize", {"not to blame"}, {"odd"}, {{"mode", std::string("psychic")}});
  model.named_node("MatMul", {x, x}, {"misfit"});
  ModelBuilder body = model.body();
  body.named_node("Quux", {x}, {"inner"});
  body.output("inner");
  model.named_node("If", {model.input("flag", DataType::Bool, {})}, {"if"},
                   {{"then_branch", body.graph}, {"else_branch", model.body().graph}});
  model.output("absent");
  try {
    Plan::build(model.bytes());
    FAIL();
  } catch (const BuildError& error) {
    std::vector<std::string> lines;
    for (const BuildProblem& each : error.problems()) {
      lines.push_back((each.node_index ? std::to_string(*each.node_index) : "-") + " " + each.node +
                      " " + each.op + ": " + each.reason);
    }
    EXPECT_THAT(lines, ElementsAre(AllOf(HasSubstr("-  : "), HasSubstr("absent")),
                                   "1 unknown Frobnicate: the operator is not supported",
                                   AllOf(HasSubstr("3 odd Resize: "), HasSubstr("psychic")),
                                   AllOf(HasSubstr("4 misfit MatMul: "),
                                         ::testing::Not(HasSubstr("node "))),
                                   "5 inner Quux: the operator is not supported"));
    EXPECT_THAT(error.what(),
                AllOf(HasSubstr("has 5 problems"), HasSubstr("node 4 \"misfit\" (MatMul): ")));
  }
}

TEST(Plans, CheckTheShapesThatTheyAreGivenAndFixNone) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {2, "width"});
  model.output(model.node("Reshape", {x, model.integers({4, -1})}));
  const auto build = [&](const InputShapes& shapes) {
    return Plan::build(model.bytes(), {.shapes = {InputShapes{{"x", {2, 2}}}, shapes}});
  };
  EXPECT_TRUE(plan_text(build({{"x", {2, 6}}})) == plan_text(Plan::build(model.bytes())));
  EXPECT_THAT([&] { build({{"x", {2, 3}}}); },
              fails_with(ErrorCode::InvalidArgument, "(Reshape): with \"x\" as [2, 3]"));
  EXPECT_THAT([&] { build({{"x", {1, 4}}}); },
              fails_with(ErrorCode::InvalidArgument, "expected float32 [2, width]"));
  EXPECT_THAT([&] { build({{"y", {2, 2}}}); },
              fails_with(ErrorCode::InvalidArgument, "no input \"y\""));
}

TEST(Plans, AreNeverSeenHalfWritten) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path / u8"pl\u00e4n";
  const std::vector<Plan> plans = {Plan::build(network()), Plan::build(odd_widths())};
  plans[0].save(path);
  on_threads(6, [&](int index) {
    for (int round = 0; round < 3; ++round) {
      EXPECT_NO_THROW(index < 4 ? plans[index % 2].save(path) : void(Session(path)));
    }
  });
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), 1);
  EXPECT_THAT([&] { plans[0].save(folder.path); },
              fails_with(ErrorCode::InvalidArgument, "a folder"));
  EXPECT_THAT([&] { plans[0].save(folder.path / "no" / "a"); },
              fails_with(ErrorCode::NotFound, "cannot write"));
}

TEST(Plans, FrozenModelsLoadWithNoNotice) {
  std::string frozen;
  const auto sink = [&](std::span<const std::byte> piece) {
    frozen.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  };
  session::freeze(network(), {}, sink);
  const Session session = load_text(frozen, {.winograd = false});
  EXPECT_THAT(session.warnings(), IsEmpty());
  EXPECT_TRUE(same_results(session.run(picture(1)),
                           Session(network(), {.winograd = false}).run(picture(1))));
}

}  // namespace
}  // namespace ferrule::testing
