// NvInfer.h in the style of TensorRT 10, and the calls of 7 and 8 beside it.
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "ferrule/ferrule.h"
#include "gpu/cuda/double/control.h"
#include "gpu/cuda/support.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

namespace nv = nvinfer1;
using nv::OptProfileSelector;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Model = std::vector<std::byte>;

struct Logger : nv::ILogger {
  void log(Severity /*severity*/, const char* message) noexcept override {
    messages.emplace_back(message);
  }

  /// All that has been logged since the last call.
  std::string take() {
    const std::vector<std::string> taken = std::exchange(messages, {});
    return std::accumulate(taken.begin(), taken.end(), std::string());
  }

  std::vector<std::string> messages;
};

Shape sizes(const nv::Dims& dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

/// y = x + x, and its flat form.
Model doubling() {
  ModelBuilder model;
  const auto x = model.input("x", DataType::Float32, {"rows", "columns"});
  model.named_node("Add", {x, x}, {"y"});
  model.named_node("Reshape", {"y", model.integers({-1})}, {"flat"});
  model.output("y");
  model.output("flat");
  return model.bytes();
}

Model of_one_node(const std::string& op, DataType input, DataType output) {
  ModelBuilder model;
  model.named_node(op, {model.input("x", input, {4})}, {"y"});
  model.output("y", output);
  return model.bytes();
}

class TensorRt : public ::testing::Test {
 protected:
  bool parse(const Model& model) { return parser->parse(model.data(), model.size()); }

  void add_profile(nv::Dims min, nv::Dims opt, nv::Dims max) {
    nv::IOptimizationProfile* profile = builder->createOptimizationProfile();
    profile->setDimensions("x", OptProfileSelector::kMIN, min);
    profile->setDimensions("x", OptProfileSelector::kOPT, opt);
    profile->setDimensions("x", OptProfileSelector::kMAX, max);
    config->addOptimizationProfile(profile);
  }

  bool builds() {
    plan.reset(builder->buildSerializedNetwork(*network, *config));
    return plan != nullptr;
  }

  void load() {
    ASSERT_TRUE(builds()) << logger.take();
    engine.reset(runtime->deserializeCudaEngine(plan->data(), plan->size()));
    ASSERT_NE(engine, nullptr) << logger.take();
    context.reset(engine->createExecutionContext());
  }

  /// Queued on the card's stream, so a run must wait for it.
  template <class T>
  void upload(const std::vector<T>& values, std::size_t offset = 0) {
    cuMemcpyHtoDAsync(card.memory + offset, values.data(), values.size() * sizeof(T), card.stream);
  }

  template <class T>
  std::vector<T> download(std::size_t count, std::size_t offset) {
    std::vector<T> values(count);
    cuMemcpyDtoHAsync(values.data(), card.memory + offset, count * sizeof(T), card.stream);
    return values;
  }

  bool enqueue() {
    for (int i = 0; i < engine->getNbIOTensors(); ++i) {
      context->setTensorAddress(engine->getIOTensorName(i), card.address(256 * i));
    }
    return context->enqueueV3(card.stream);
  }

  Neighbour card{1};  // Not the first, since an engine must take the current one.
  Logger logger;
  std::unique_ptr<nv::IBuilder> builder{nv::createInferBuilder(logger)};
  std::unique_ptr<nv::INetworkDefinition> network{builder->createNetworkV2(0)};
  std::unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, logger)};
  std::unique_ptr<nv::IBuilderConfig> config{builder->createBuilderConfig()};
  std::unique_ptr<nv::IRuntime> runtime{nv::createInferRuntime(logger)};
  std::unique_ptr<nv::IHostMemory> plan;
  std::unique_ptr<nv::ICudaEngine> engine;
  std::unique_ptr<nv::IExecutionContext> context;
};

TEST_F(TensorRt, RunsEachShapeOfAProfileInPlaceOnTheCurrentCard) {
  ASSERT_TRUE(parse(doubling()));
  EXPECT_THAT(sizes(network->getInput(0)->getDimensions()), ElementsAre(-1, -1));
  add_profile(nv::Dims2(1, 3), nv::Dims2(2, 3), nv::Dims2(4, 3));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_THAT(sizes(engine->getTensorShape("y")), ElementsAre(-1, 3));
  EXPECT_THAT(sizes(engine->getProfileShape("x", 0, OptProfileSelector::kMAX)), ElementsAre(4, 3));
  EXPECT_EQ(engine->getTensorIOMode("flat"), nv::TensorIOMode::kOUTPUT);

  EXPECT_FALSE(context->allInputDimensionsSpecified());
  EXPECT_FALSE(enqueue());
  EXPECT_THAT(logger.take(), HasSubstr("set its shape"));
  for (const int rows : {2, 4, 1}) {
    ASSERT_TRUE(context->setInputShape("x", nv::Dims2(rows, 3)));
    EXPECT_THAT(sizes(context->getTensorShape("flat")), ElementsAre(3 * rows));
    EXPECT_EQ(context->getMaxOutputSize("y"), 12 * rows);
    upload(std::vector<float>(3 * rows, static_cast<float>(rows)));
    const long downloaded = cuda_double_count("bytes downloaded");
    ASSERT_TRUE(enqueue()) << logger.take();
    EXPECT_EQ(cuda_double_count("bytes downloaded"), downloaded);
    EXPECT_THAT(download<float>(3 * rows, 512), ::testing::Each(2 * rows));
  }
  EXPECT_THAT(logger.messages, IsEmpty());

  EXPECT_FALSE(context->setInputShape("x", nv::Dims2(5, 3)));
  EXPECT_THAT(logger.take(), HasSubstr("the profile takes [1, 3] to [4, 3], got [5, 3]"));
  EXPECT_FALSE(context->setInputShape("z", nv::Dims2(1, 3)));
  EXPECT_THAT(logger.take(), HasSubstr("\"z\""));
}

TEST_F(TensorRt, EachProfileHasItsOwnBindings) {
  ASSERT_TRUE(parse(doubling()));
  add_profile(nv::Dims2(1, 1), nv::Dims2(1, 1), nv::Dims2(1, 2));
  add_profile(nv::Dims2(2, 2), nv::Dims2(2, 2), nv::Dims2(3, 2));
  ASSERT_NO_FATAL_FAILURE(load());
  ASSERT_EQ(engine->getNbBindings(), 6);
  EXPECT_EQ(engine->getBindingIndex("y [profile 1]"), 4);
  EXPECT_TRUE(engine->bindingIsInput(3));
  EXPECT_FALSE(context->setBindingDimensions(0, nv::Dims2(2, 2)));
  ASSERT_TRUE(context->setOptimizationProfile(1));
  ASSERT_TRUE(context->setBindingDimensions(3, nv::Dims2(2, 2)));
  upload<float>({1, 2, 3, 4});
  void* bindings[] = {nullptr,        nullptr,           nullptr,
                      card.address(), card.address(256), card.address(512)};
  ASSERT_TRUE(context->enqueueV2(bindings, card.stream, nullptr));
  EXPECT_THAT(download<float>(4, 256), ElementsAre(2, 4, 6, 8));
  EXPECT_FALSE(context->setOptimizationProfile(2));
}

TEST_F(TensorRt, SizesThatAreSetOnAnInputFixTheEngines) {
  ASSERT_TRUE(parse(doubling()));
  network->getInput(0)->setDimensions(nv::Dims2(2, 5));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_THAT(sizes(engine->getTensorShape("flat")), ElementsAre(10));
  EXPECT_TRUE(context->allInputDimensionsSpecified());
}

TEST_F(TensorRt, ASizeThatTheModelFixesCanBeChanged) {
  ASSERT_TRUE(parse(of_one_node("Neg", DataType::Float32, DataType::Float32)));
  network->getInput(0)->setDimensions(nv::Dims{1, {2}});
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_THAT(sizes(engine->getTensorShape("y")), ElementsAre(2));
  upload<float>({1, 2});
  ASSERT_TRUE(enqueue());
  EXPECT_THAT(download<float>(2, 256), ElementsAre(-1, -2));
}

TEST_F(TensorRt, AnUnknownRankIsOneOpenSize) {
  ModelBuilder model;
  model.named_node("Squeeze", {model.input("x", DataType::Float32, {"rows", "columns"})}, {"y"});
  model.output("y");
  ASSERT_TRUE(parse(model.bytes()));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_THAT(sizes(engine->getTensorShape("y")), ElementsAre(-1));
  ASSERT_TRUE(context->setInputShape("x", nv::Dims2(2, 3)));
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(2, 3));
}

TEST_F(TensorRt, IntegersHave32BitsAsBindings) {
  ASSERT_TRUE(parse(of_one_node("Neg", DataType::Int64, DataType::Int64)));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_TRUE(context->allInputDimensionsSpecified());
  upload<std::int32_t>({1, -2, 3, INT32_MIN});
  void* bindings[] = {card.address(), card.address(256)};
  EXPECT_FALSE(context->enqueueV2(bindings, card.stream, nullptr));
  EXPECT_THAT(logger.take(), HasSubstr("2147483648 does not fit"));
  upload<std::int32_t>({1, -2, 3, -INT32_MAX});
  ASSERT_TRUE(context->enqueueV2(bindings, card.stream, nullptr));
  EXPECT_THAT(download<std::int32_t>(4, 256), ElementsAre(-1, 2, -3, INT32_MAX));
  EXPECT_EQ(engine->getTensorDataType("x"), nv::DataType::kINT32);
}

TEST_F(TensorRt, IntegersKeepThe64BitsThatTheirNameHasShown) {
  ASSERT_TRUE(parse(of_one_node("Neg", DataType::Int64, DataType::Int64)));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_EQ(engine->getTensorDataType("x"), nv::DataType::kINT64);
  upload<std::int64_t>({1, -2, 3, 1LL << 40});
  void* bindings[] = {card.address(), card.address(256)};
  ASSERT_TRUE(context->enqueueV2(bindings, card.stream, nullptr));
  EXPECT_THAT(download<std::int64_t>(4, 256), ElementsAre(-1, 2, -3, -(1LL << 40)));
  EXPECT_EQ(engine->getBindingDataType(0), nv::DataType::kINT64);
}

TEST_F(TensorRt, DoublesAreFloatsInTheBuffers) {
  ASSERT_TRUE(parse(of_one_node("Neg", DataType::Float64, DataType::Float64)));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_EQ(engine->getTensorDataType("y"), nv::DataType::kFLOAT);
  upload<float>({1, 2, 3, 4});
  ASSERT_TRUE(enqueue());
  EXPECT_THAT(download<float>(4, 256), ElementsAre(-1, -2, -3, -4));
}

TEST_F(TensorRt, AnAllocatorGivesRoomForWhatOnlyARunShows) {
  struct Allocator : nv::IOutputAllocator {
    void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override {
      bytes = size;
      return memory;
    }
    void notifyShape(const char*, const nv::Dims& dims) noexcept override { shape = sizes(dims); }

    void* memory = nullptr;
    uint64_t bytes = 0;
    Shape shape;
  } allocator;
  allocator.memory = card.address(768);
  ASSERT_TRUE(parse(of_one_node("NonZero", DataType::Float32, DataType::Int64)));
  ASSERT_NO_FATAL_FAILURE(load());
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(1, -1));
  upload<float>({0, 1, 1, 1});
  ASSERT_TRUE(enqueue());
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(1, 3));
  EXPECT_THAT(download<std::int64_t>(3, 256), ElementsAre(1, 2, 3));

  context->setOutputAllocator("y", &allocator);
  upload<float>({1, 0, 0, 1});
  ASSERT_TRUE(enqueue());
  EXPECT_EQ(allocator.bytes, 16);
  EXPECT_THAT(allocator.shape, ElementsAre(1, 2));
  EXPECT_THAT(download<std::int64_t>(2, 768), ElementsAre(0, 3));
}

TEST_F(TensorRt, AWrongBufferIsNamed) {
  ASSERT_TRUE(parse(of_one_node("Neg", DataType::Float32, DataType::Float32)));
  ASSERT_NO_FATAL_FAILURE(load());
  float on_host[4] = {};
  for (const auto& [x, y, message] :
       {std::tuple<void*, void*, const char*>{on_host, card.address(),
                                              "input \"x\": expected an address"},
        {card.address(), nullptr, "output \"y\" has no address"},
        {card.address(), card.address(Neighbour::kBytes - 4), "the allocation ends"}}) {
    void* bindings[] = {x, y};
    EXPECT_FALSE(context->executeV2(bindings));
    EXPECT_THAT(logger.take(), HasSubstr(message));
  }
}

TEST_F(TensorRt, TheFlagsChooseThePrecision) {
  const auto precision = [&] {
    EXPECT_TRUE(builds());
    return PlanInfo::read({static_cast<const std::byte*>(plan->data()), plan->size()})->precision;
  };
  ASSERT_TRUE(parse(doubling()));
  EXPECT_EQ(precision(), Precision::Tf32);
  config->clearFlag(nv::BuilderFlag::kTF32);
  EXPECT_EQ(precision(), Precision::Float32);
  config->setFlag(nv::BuilderFlag::kFP16);
  EXPECT_EQ(precision(), Precision::Float16);
}

TEST_F(TensorRt, TheParserListsEveryWrongNode) {
  ModelBuilder model;
  const auto x = model.input("x", DataType::Float32, {4});
  model.named_node("BatchedNMS_TRT", {model.node("Neg", {x})}, {"kept"});
  model.named_node("Add", {x, model.constant(Tensor(DataType::Float32, {3}))}, {"sum"});
  model.output("kept");
  model.output("sum");
  EXPECT_TRUE(initLibNvInferPlugins(&logger, ""));
  ASSERT_FALSE(parse(model.bytes()));
  ASSERT_EQ(parser->getNbErrors(), 2);
  EXPECT_EQ(parser->getError(0)->code(), nvonnxparser::ErrorCode::kUNSUPPORTED_NODE);
  EXPECT_EQ(parser->getError(0)->node(), 1);
  EXPECT_EQ(parser->getError(1)->code(), nvonnxparser::ErrorCode::kINVALID_NODE);
  EXPECT_THAT(logger.take(), AllOf(HasSubstr("BatchedNMS_TRT"), HasSubstr("\"sum\" (Add)")));
  EXPECT_FALSE(builds());
  EXPECT_THAT(logger.take(), HasSubstr("the network is empty"));

  parser->clearErrors();
  EXPECT_FALSE(parser->parse(nullptr, 0));
  EXPECT_FALSE(parser->parseFromFile("no/such.onnx", 0));
  EXPECT_THAT(parser->getError(1)->desc(), HasSubstr("such.onnx"));
  EXPECT_TRUE(parser->parseFromFile("demo/shapes.onnx", 0));
  EXPECT_FALSE(parse(doubling()));
}

TEST_F(TensorRt, WhatFerruleLacksIsRefusedByName) {
  struct Calibrator : nv::IInt8EntropyCalibrator2 {
    int32_t getBatchSize() const noexcept override { return 1; }
    bool getBatch(void*[], const char*[], int32_t) noexcept override { return false; }
    const void* readCalibrationCache(std::size_t&) noexcept override { return nullptr; }
    void writeCalibrationCache(const void*, std::size_t) noexcept override {}
  } calibrator;
  ASSERT_TRUE(parse(doubling()));
  config->setInt8Calibrator(&calibrator);
  EXPECT_FALSE(builds());
  EXPECT_THAT(logger.take(), HasSubstr("setInt8Calibrator"));
  config->setInt8Calibrator(nullptr);

  network->getOutput(0)->setType(nv::DataType::kHALF);
  EXPECT_FALSE(builds());
  EXPECT_THAT(logger.take(), HasSubstr("output \"y\": ferrule cannot change"));
  network->getOutput(0)->setType(nv::DataType::kFLOAT);

  add_profile(nv::Dims2(3, 3), nv::Dims2(2, 3), nv::Dims2(4, 3));
  EXPECT_FALSE(builds());
  EXPECT_THAT(logger.take(), HasSubstr("got [2, 3]"));

  const std::string theirs = "ftrt" + std::string(100, '\xEE');
  EXPECT_EQ(runtime->deserializeCudaEngine(theirs.data(), theirs.size()), nullptr);
  EXPECT_THAT(logger.take(), HasSubstr("a TensorRT engine"));
}

TEST_F(TensorRt, ObjectsMayGoInAnyOrderTheLoggerToo) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    auto own_logger = std::make_shared<Logger>();
    std::shared_ptr<nv::IBuilder> maker(nv::createInferBuilder(*own_logger));
    std::shared_ptr<nv::INetworkDefinition> graph(maker->createNetworkV2(0));
    std::shared_ptr<nvonnxparser::IParser> reader(nvonnxparser::createParser(*graph, *own_logger));
    const Model model = of_one_node("Neg", DataType::Float32, DataType::Float32);
    ASSERT_TRUE(reader->parse(model.data(), model.size()));
    std::shared_ptr<nv::ICudaEngine> built(maker->buildEngineWithConfig(*graph, *config));
    context.reset(built->createExecutionContext());
    std::vector<std::shared_ptr<void>> all = {std::move(own_logger), std::move(maker),
                                              std::move(graph), std::move(reader),
                                              std::move(built)};
    std::ranges::shuffle(all, std::mt19937(seed));
    std::vector<std::jthread> droppers;
    for (std::shared_ptr<void>& each : all) {
      if (seed % 2 == 0) each.reset();
      droppers.emplace_back([&each] { each.reset(); });
    }
    droppers.clear();

    EXPECT_FALSE(context->executeV2(nullptr));
    EXPECT_STREQ(context->getEngine().getIOTensorName(1), "y");
    upload<float>({1, 2, 3, 4});
    void* bindings[] = {card.address(), card.address(256)};
    ASSERT_TRUE(context->enqueueV2(bindings, card.stream, nullptr));
    EXPECT_THAT(download<float>(4, 256), ElementsAre(-1, -2, -3, -4));
  }
}

TEST_F(TensorRt, ContextsOfOneEngineRunAtOnce) {
  ASSERT_TRUE(parse(doubling()));
  ASSERT_NO_FATAL_FAILURE(load());
  std::vector<std::jthread> threads;
  for (int rows = 1; rows <= 8; ++rows) {
    threads.emplace_back([&, rows] {
      const Neighbour own(1);
      const std::unique_ptr<nv::IExecutionContext> its(engine->createExecutionContext());
      std::vector<float> values(rows * 2, static_cast<float>(rows));
      const std::size_t bytes = values.size() * sizeof(float);
      void* bindings[] = {own.address(), own.address(256), own.address(512)};
      cuMemcpyHtoDAsync(own.memory, values.data(), bytes, own.stream);
      EXPECT_TRUE(its->setBindingDimensions(0, nv::Dims2(rows, 2)));
      for (int run = 0; run < 5; ++run) EXPECT_TRUE(its->enqueueV2(bindings, own.stream, nullptr));
      cuMemcpyDtoHAsync(values.data(), own.memory + 256, bytes, own.stream);
      EXPECT_THAT(values, ::testing::Each(2 * rows));
    });
  }
}

}  // namespace
}  // namespace ferrule::testing
