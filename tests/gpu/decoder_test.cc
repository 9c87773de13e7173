// A decoder's cache, and a whole small decoder. The host only works out lengths.
#include <cmath>

#include "gpu/drivers.h"
#include "gpu/packed_weights.h"
#include "gpu/transfer.h"
#include "graph/evaluate.h"
#include "ops/elementwise/cast.h"
#include "ops/products/cache.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

Tensor cast_to(DataType type, const Tensor& x) { return evaluate(ops::Cast(type), {x})[0]; }

std::vector<Tensor> run_on_device(runtime::Runner& runner, const std::vector<Tensor>& inputs,
                                  const runtime::Places& places = {}) {
  RunOptions profiled;
  profiled.profile = [](const StepProfile& step) {
    const bool is_on_host = step.kernel.ends_with("(host)");
    const bool is_length = step.node.starts_with("length");
    EXPECT_TRUE(is_on_host || !is_length) << step.node;
    if (!is_on_host || is_length) return;
    EXPECT_THAT(step.kernel, ::testing::AnyOf("plain CacheLayout (host)", "copy (host)"));
  };
  return runner.run(inputs, profiled, places);
}

/// A tensor in memory of its own on a device.
class DeviceCopy {
 public:
  DeviceCopy(gpu::Driver& driver, const Tensor& value)
      : driver_(driver),
        value_(value.clone()),
        range_{gpu::allocate_on(driver, gpu::Memory::Kind::Device, value.bytes().size()), 0,
               value.bytes().size()} {
    gpu::upload(driver, *driver.open_queue(), value.bytes(), range_);
  }

  runtime::Resident place() const { return {range_.memory, 0}; }

  const Tensor& read() {
    gpu::download(driver_, *driver_.open_queue(), range_, value_.bytes());
    return value_;
  }

 private:
  gpu::Driver& driver_;
  Tensor value_;
  gpu::Range range_;
};

/// One GroupQueryAttention for two sequences. Its inputs end with the two lengths.
struct CachedLayer : GpuTrial {
  explicit CachedLayer(unsigned seed) : GpuTrial(seed) {
    const int64_t size = random.pick({1, 2, 6, 16, 64});
    const int64_t shared = random.integer(1, 2);
    const int64_t heads = shared * random.integer(1, 3);
    const int64_t steps = random.pick({1, 1, 3, 7});
    const int64_t longest = random.pick({0, 4, 9, 140});
    const int64_t total = longest + steps;
    const int64_t window = random.pick({-1, -1, 1, 5});
    const bool slides = window > 0 && random.flip();
    const bool rotates = size > 1 && random.flip();
    type = random.pick({DataType::Float32, DataType::Float32, DataType::Float16});
    const auto typed = [&](const Shape& shape) { return cast_to(type, random.floats(shape)); };
    const Shape cache{2, shared, slides ? window + 2 : random.pick({longest, total, total + 3}),
                      size};
    const bool has_past = slides || longest > 0 || random.flip();
    const Names operands{
        scattered_from({2, steps, (heads + (2 * shared)) * size}, typed),
        "",
        "",
        has_past ? feed(typed(cache)) : "",
        has_past ? feed(typed(cache)) : "",
        feed(cast_to(DataType::Int32,
                     Tensor::from<int64_t>({2}, {total - 1, random.integer(steps, total) - 1}))),
        feed(cast_to(DataType::Int32, Tensor::from<int64_t>({}, {total}))),
        rotates ? constant(typed({total, size / 2})) : "",
        rotates ? constant(typed({total, size / 2})) : ""};
    named_node("com.microsoft.GroupQueryAttention", operands, {"y", "keys", "values"},
               {{"num_heads", heads},
                {"kv_num_heads", shared},
                {"local_window_size", window},
                {"sliding_window_cache", slides ? 1 : 0},
                {"do_rotary", rotates ? 1 : 0},
                {"rotary_interleaved", random.integer(0, 1)}});
    for (const char* name : {"y", "keys", "values"}) output(name, type);
  }

  DataType type;
};

TEST(GpuDecoder, AnyLayerWithItsCache) {
  for (const auto& driver : gpu_drivers()) {
    for (unsigned seed = 0; seed < 50; ++seed) {
      SCOPED_TRACE(seed);
      const CachedLayer layer(seed);
      runtime::Runner runner(layer.plan_on(driver), 0);
      const std::vector<Tensor> actual = run_on_device(runner, layer.inputs);
      const std::vector<Tensor> expected = layer.expected();
      for (std::size_t i = 0; i < expected.size(); ++i) {
        // Results may lie either side of a tie between two halves.
        EXPECT_TRUE(is_close(cast_to(DataType::Float32, actual[i]),
                             cast_to(DataType::Float32, expected[i]),
                             layer.type == DataType::Float32 ? 1e-5F : 0x1p-10F))
            << "output " << i;
      }
    }
  }
}

/// (past, update, writes) to the present, and for a sliding cache the evicted rows too.
std::shared_ptr<const runtime::Plan> plan_append(const std::shared_ptr<gpu::Driver>& driver,
                                                 const std::vector<Tensor>& inputs,
                                                 std::size_t outputs = 1) {
  Graph graph;
  std::vector<Value*> operands;
  for (const Tensor& input : inputs)
    operands.push_back(graph.add_input("x", input.type(), to_dims(input.shape())));
  operands.push_back(graph.add_constant(Tensor::from<int64_t>({1}, {inputs[0].shape()[2]})));
  for (Value* output :
       graph.add_node("append", ops::make_append_to_cache(), operands, outputs).outputs)
    graph.add_output(output);
  return runtime::Plan::build(std::move(graph), device_over(driver), {});
}

TEST(GpuDecoder, ACacheInOneBufferGetsOnlyItsNewRows) {
  for (const auto& driver : gpu_drivers()) {
    for (const DataType type : {DataType::Float32, DataType::Float16}) {
      for (const int64_t size : {3, 8}) {
        Random random(0);
        std::vector<Tensor> inputs{cast_to(type, random.floats({2, 2, 6, size})),
                                   cast_to(type, random.floats({2, 2, 2, size})),
                                   Tensor::from<int64_t>({2, 3}, {4, 2, 0, 1, 1, 0})};
        Tensor expected = inputs[0].clone();
        const auto row = static_cast<int64_t>(size * element_size(type));
        for (int64_t head = 0; head < 4; ++head) {
          std::ranges::copy(inputs[1].bytes().subspan(head * 2 * row, head < 2 ? 2 * row : row),
                            &expected.bytes()[((head * 6) + (head < 2 ? 4 : 1)) * row]);
        }
        DeviceCopy cache(*driver, inputs[0]);
        const runtime::Residents residents{{cache.place(), {}, {}},
                                           [&](auto... /*output*/) { return cache.place(); }};
        runtime::Runner runner(plan_append(driver, inputs), 0);
        for (int repeat = 0; repeat < 2; ++repeat) {
          run_on_device(runner, inputs, {.residents = &residents});
          EXPECT_TRUE(same_bits(cache.read(), expected));
        }

        const auto run = [&] { runner.run(inputs, {}, {.residents = &residents}); };
        inputs[2] = Tensor::from<int64_t>({2, 3}, {7, 1, 0, 1, 1, 0});
        EXPECT_THAT(run, fails_with(ErrorCode::InvalidArgument, "the past holds 6"));
        inputs[2] = Tensor::from<int64_t>({2, 3}, {4, 2, 0, 0, 3, 0});
        EXPECT_THAT(run, fails_with(ErrorCode::InvalidArgument, "as many new values as new keys"));
        runtime::Runner sliding(plan_append(driver, inputs, 2), 0);
        const runtime::Residents first{residents.inputs, [&](std::size_t output, auto... /*form*/) {
                                         return output == 0 ? cache.place() : runtime::Resident{};
                                       }};
        EXPECT_THAT([&] { sliding.run(inputs, {}, {.residents = &first}); },
                    fails_with(ErrorCode::InvalidArgument, "sliding cache in place"));
        EXPECT_TRUE(same_bits(cache.read(), expected));
      }
    }
  }
}

/// Two layers at 4 bits, as onnxruntime-genai's builder writes them. Its inputs are the tokens, the
/// mask and the caches, and its outputs the logits and the caches.
class SmallDecoder : public GpuTrial {
 public:
  static constexpr int64_t kWords = 50;
  static constexpr int64_t kPositions = 48;

  SmallDecoder() : GpuTrial(3) {
    const std::string tokens = input("tokens", DataType::Int64, {1, "steps"});
    const std::string mask = input("mask", DataType::Int64, {1, "total"});
    named_node("ReduceSum", {mask, integers({1})}, {"length"});
    named_node("Sub", {"length", integers({1})}, {"length less one"});
    named_node("Cast", {"length less one"}, {last_}, {{"to", 6}});
    named_node("Gather", {node("Shape", {mask}), integers({1})}, {"length of the mask"});
    named_node("Cast", {"length of the mask"}, {total_}, {{"to", 6}});
    std::string x = node("com.microsoft.GatherBlockQuantized",
                         {constant(some_codes(random, {kWords, kWidth / 2})), tokens,
                          weights({kWords, kWidth / 32}, 0.2F)},
                         {{"bits", 4}, {"block_size", 32}});
    x = add_layer(add_layer(x, "0"), "1");
    output(PackedSizes{kWidth, kWords}.multiply(*this, normalize(x)));
    for (const char* name : {"keys0", "values0", "keys1", "values1"}) output(name);
  }

  void start(int64_t capacity) {
    inputs.assign(2, {});
    for (int i = 0; i < 4; ++i) inputs.push_back(Tensor(DataType::Float32, {1, 2, capacity, 16}));
  }

  /// Feeds so many tokens, as the last of `total`.
  void feed_tokens(int64_t count, int64_t total) {
    inputs[0] = Tensor(DataType::Int64, {1, count});
    for (int64_t& token : inputs[0].data<int64_t>()) token = random.integer(0, kWords - 1);
    inputs[1] = Tensor::from({1, total}, std::vector<int64_t>(total, 1));
  }

 private:
  static constexpr int64_t kWidth = 64;

  std::string normalize(const std::string& x) {
    return node("SimplifiedLayerNormalization", {x, weights({kWidth})});
  }

  std::string add_layer(const std::string& x, const std::string& name) {
    const auto linear = [&](const std::string& from, int64_t depth, int64_t columns) {
      return PackedSizes{depth, columns}.multiply(*this, from);
    };
    const auto past = [&](const std::string& what) {
      return input("past " + what + name, DataType::Float32, {1, 2, "past", 16});
    };
    named_node("com.microsoft.GroupQueryAttention",
               {linear(normalize(x), kWidth, 2 * kWidth), "", "", past("keys"), past("values"),
                last_, total_, cosines_, sines_},
               {"mixed" + name, "keys" + name, "values" + name},
               {{"num_heads", 4}, {"kv_num_heads", 2}, {"do_rotary", 1}});
    const std::string y = node("Add", {x, linear("mixed" + name, kWidth, kWidth)});
    const std::string normal = normalize(y);
    const std::string gate = linear(normal, kWidth, 96);
    const std::string hidden =
        node("Mul", {node("Mul", {gate, node("Sigmoid", {gate})}), linear(normal, kWidth, 96)});
    return node("Add", {y, linear(hidden, 96, kWidth)});
  }

  const std::string cosines_ = weights({kPositions, 8});
  const std::string sines_ = weights({kPositions, 8});
  const std::string last_ = "length as seqlens_k";
  const std::string total_ = "length as total_sequence_length";
};

TEST(GpuDecoder, APromptAndSomeTokens) {
  for (const auto& driver : gpu_drivers()) {
    SmallDecoder decoder;
    runtime::Runner runner(decoder.plan_on(driver), 0);
    for (const int64_t capacity : {0, 41}) {  // It grows at once, or for the last token.
      decoder.start(capacity);
      int64_t total = 0;
      for (const int64_t count : {35, 1, 1, 1, 3, 1}) {
        decoder.feed_tokens(count, total += count);
        // A profile has barriers everywhere, and records nothing.
        const std::vector<Tensor> actual =
            total <= 36 ? run_on_device(runner, decoder.inputs) : runner.run(decoder.inputs, {});
        const std::vector<Tensor> expected = decoder.expected();
        for (std::size_t i = 0; i < expected.size(); ++i)
          EXPECT_TRUE(is_close(actual[i], expected[i], 1e-4F)) << total << " tokens, output " << i;
        std::ranges::copy(std::span(actual).subspan(1), decoder.inputs.begin() + 2);
      }
    }
  }
}

TEST(GpuDecoder, WrongLengthsAreNamed) {
  for (const auto& driver : gpu_drivers()) {
    SmallDecoder decoder;
    runtime::Runner runner(decoder.plan_on(driver), 0);
    const auto run = [&] { return runner.run(decoder.inputs, {}); };
    decoder.start(4);
    decoder.feed_tokens(1, 6);
    EXPECT_THAT(run,
                fails_with(ErrorCode::InvalidArgument, "5 earlier tokens, and the past holds 4"));
    decoder.inputs[1].data<int64_t>()[0] = 2;
    EXPECT_THAT(run,
                fails_with(ErrorCode::InvalidArgument, "below the total_sequence_length of 6"));
    decoder.start(64);
    decoder.feed_tokens(1, SmallDecoder::kPositions + 1);
    EXPECT_THAT(run, fails_with(ErrorCode::InvalidArgument, "position 48 lies outside"));
    decoder.feed_tokens(1, SmallDecoder::kPositions);
    EXPECT_TRUE(is_close(run()[0], decoder.expected()[0], 1e-4F));
  }
}

TEST(GpuDecoder, ASpanPastTheKeysIsNamed) {
  for (const auto& driver : gpu_drivers()) {
    GpuTrial trial(0, 24);
    const auto heads = [&](int64_t length) {
      return trial.feed(trial.random.floats({1, 2, length, 8}));
    };
    trial.output(trial.node("Attention", {heads(1), heads(9), heads(9), "", "", "",
                                          trial.feed(Tensor(DataType::Int64, {1}))}));
    runtime::Runner runner(trial.plan_on(driver), 0);
    for (const int64_t length : {int64_t{10}, int64_t{-1}, (int64_t{1} << 32) + 1}) {
      trial.inputs[3].data<int64_t>()[0] = length;
      EXPECT_THAT([&] { runner.run(trial.inputs, {}); },
                  fails_with(ErrorCode::InvalidArgument, "expected 0 to 9"));
    }
    trial.inputs[3].data<int64_t>()[0] = 9;
    EXPECT_TRUE(is_close(run_on_device(runner, trial.inputs)[0], trial.expected()[0]));
  }
}

}  // namespace
}  // namespace ferrule::testing
