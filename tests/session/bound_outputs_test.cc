// Runs that write to the caller's tensors, and a decoder's cache among them.
#include <thread>

#include "ferrule/session.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

constexpr int64_t kCapacity = 12;
constexpr int64_t kHeadSize = 4;

/// One layer, which works out its lengths from a mask as exported decoders do.
std::vector<std::byte> decoder_bytes(int64_t window = -1) {
  ModelBuilder model;
  const std::string mask = model.input("mask", DataType::Int64, {1, "total"});
  const std::string last = model.node(
      "Sub", {model.node("ReduceSum", {mask, model.integers({1})}), model.integers({1})});
  const std::string total = model.node("Shape", {mask}, {{"start", 1}});
  const auto narrow = [&](const std::string& x) { return model.node("Cast", {x}, {{"to", 6}}); };
  const auto past = [&](const char* name) {
    return model.input(name, DataType::Float32, {1, 1, "past", kHeadSize});
  };
  const std::string x = model.input("x", DataType::Float32, {1, "steps", 4 * kHeadSize});
  model.named_node(
      "com.microsoft.GroupQueryAttention",
      {model.node("Neg", {x}), "", "", past("k"), past("v"), narrow(last), narrow(total)},
      {"y", "present k", "present v"},
      {{"num_heads", 2},
       {"kv_num_heads", 1},
       {"local_window_size", window},
       {"sliding_window_cache", window > 0 ? 1 : 0}});
  for (const char* name : {"y", "present k", "present v"}) model.output(name);
  return model.bytes();
}

/// A sequence whose cache is updated in place. Its unused rows hold 7.
struct Conversation {
  explicit Conversation(unsigned seed) : random(seed) {}

  Feeds next(int64_t steps) {
    length += steps;
    return {{"x", random.floats({1, steps, 4 * kHeadSize})},
            {"mask", Tensor::from({1, length}, Shape(length, 1))},
            {"k", keys},
            {"v", values}};
  }
  Tensor run(const Session& session, const Feeds& feeds, const RunOptions& options = {}) const {
    return session.run_into(feeds, {{"present k", keys}, {"present v", values}}, options)[0];
  }
  bool is_untouched_from(int64_t row) const {
    return std::ranges::all_of(std::array{keys, values}, [&](const Tensor& cache) {
      return std::ranges::all_of(cache.data<float>().subspan(row * kHeadSize),
                                 [](float x) { return x == 7; });
    });
  }

  Random random;
  int64_t length = 0;
  Tensor keys = random.floats({1, 1, kCapacity, kHeadSize}, 7, 7);
  Tensor values = keys.clone();
};

TEST(Cache, IsUpdatedInPlaceAndGivesWhatAGrowingOneDoes) {
  for (const bool isolate : {false, true}) {
    const Session session(decoder_bytes(), {.isolate = isolate});
    Conversation talk(1);
    std::vector<Tensor> grown(3, Tensor(DataType::Float32, {1, 1, 0, kHeadSize}));
    for (const int64_t steps : {5, 1, 1, 3, 1, 1}) {
      Feeds feeds = talk.next(steps);
      const Tensor y = talk.run(session, feeds);
      feeds["k"] = grown[1];
      feeds["v"] = grown[2];
      grown = session.run(feeds);
      EXPECT_TRUE(same_bits(y, grown[0]));
      EXPECT_TRUE(
          std::ranges::equal(grown[2].bytes(), talk.values.bytes().first(grown[2].bytes().size())));
      EXPECT_TRUE(isolate || talk.is_untouched_from(talk.length));  // A copy would zero them.
    }
  }
}

TEST(Cache, ANewTokenBindsNoneOfTheDecodersSteps) {
  const Session session(decoder_bytes());
  Conversation talk(2);
  // A run asks whether to stop before each step, and before each size that it computes to bind.
  const auto sizes_computed = [&](int64_t steps) {
    int count = 0;
    talk.run(session, talk.next(steps),
             {.cancelled = [&] { return ++count < 0; },
              .profile = [&](const StepProfile&) { --count; }});
    return count;
  };
  EXPECT_GT(sizes_computed(3), 1);
  EXPECT_GT(sizes_computed(1), 1);
  EXPECT_EQ(sizes_computed(1), 1);  // The mask's own length.
}

TEST(Cache, AFullOneOrAWrongLengthIsAnErrorThatWritesNothing) {
  const Session session(decoder_bytes());
  Conversation talk(3);
  EXPECT_THAT([&] { talk.run(session, talk.next(kCapacity + 1)); },
              fails_with(ErrorCode::InvalidArgument, "the cache is full"));
  talk.length = 0;
  Feeds feeds = talk.next(2);
  feeds["mask"] = Tensor::from<int64_t>({1, 2}, {1, 5});
  EXPECT_THAT([&] { talk.run(session, feeds); },
              fails_with(ErrorCode::InvalidArgument, "seqlens_k"));
  EXPECT_TRUE(talk.is_untouched_from(0));

  feeds = talk.next(1);
  feeds["k"] = feeds["v"] = Tensor(DataType::Float32, {1, 1, 1, kHeadSize});
  EXPECT_THAT([&] { session.run(feeds); },
              fails_with(ErrorCode::InvalidArgument, "2 earlier tokens, and the past holds 1"));
}

TEST(Cache, ACancelledRunWritesOnlyItsOwnPositionsAndCanBeRepeated) {
  const Session session(decoder_bytes());
  Conversation whole(4);
  whole.run(session, whole.next(4));
  const Tensor expected = whole.run(session, whole.next(2));
  bool was_cancelled = true;
  int stop = 0;
  for (; was_cancelled; ++stop) {
    Conversation talk(4);
    talk.run(session, talk.next(4));
    const Feeds feeds = talk.next(2);
    try {
      talk.run(session, feeds, {.cancelled = [left = stop]() mutable { return left-- == 0; }});
      was_cancelled = false;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::Cancelled);
    }
    const auto earlier = [](const Tensor& cache) {
      return cache.data<float>().first(4 * kHeadSize);
    };
    EXPECT_TRUE(std::ranges::equal(earlier(talk.keys), earlier(whole.keys)));
    EXPECT_TRUE(std::ranges::equal(earlier(talk.values), earlier(whole.values)));
    EXPECT_TRUE(talk.is_untouched_from(6));
    EXPECT_TRUE(same_bits(talk.run(session, feeds), expected));
  }
  EXPECT_GT(stop, 5);
}

TEST(Cache, ARunThatHasSlidItGoesOnToItsEnd) {
  const Session session(decoder_bytes(kCapacity - 1));
  Conversation whole(5);
  whole.run(session, whole.next(kCapacity));
  const Tensor expected = whole.run(session, whole.next(2));
  int cancelled = 0;
  for (int stop = 0; stop < 40; ++stop) {
    Conversation talk(5);
    talk.run(session, talk.next(kCapacity));
    const Feeds feeds = talk.next(2);
    Tensor y;
    try {
      y = talk.run(session, feeds, {.cancelled = [left = stop]() mutable { return left-- <= 0; }});
    } catch (const Error&) {
      ++cancelled;
      y = talk.run(session, feeds);
    }
    EXPECT_TRUE(same_bits(y, expected) && same_bits(talk.keys, whole.keys)) << stop;
  }
  EXPECT_THAT(cancelled, ::testing::AllOf(::testing::Gt(3), ::testing::Lt(40)));
}

TEST(Cache, ConversationsOnOneSessionShareNothing) {
  const Session session(decoder_bytes());
  const auto converse = [&](unsigned seed) {
    Conversation talk(seed);
    Tensor y = talk.run(session, talk.next(seed));
    while (talk.length < kCapacity) y = talk.run(session, talk.next(1));
    return y;
  };
  std::vector<std::jthread> threads;
  for (unsigned seed = 1; seed <= 4; ++seed) {
    threads.emplace_back([&converse, seed, expected = converse(seed)] {
      for (int i = 0; i < 20; ++i) EXPECT_TRUE(same_bits(converse(seed), expected));
    });
  }
}

/// Writes one row to a cache, and gives the old cache's negative after that.
Session scatter_session(bool reads_again) {
  ModelBuilder model(24);
  const std::string cache = model.input("cache", DataType::Float32, {1, 2, 1});
  const std::string row = model.input("row", DataType::Float32, {1, 1, 1});
  model.named_node("TensorScatter", {cache, row}, {"updated"});
  model.named_node("Neg", {reads_again ? cache : row}, {"negative"});
  model.output("updated");
  model.output("negative");
  return Session(model.bytes());
}

TEST(BoundOutputs, AnInputThatIsStillNeededIsOverwrittenLast) {
  for (const bool reads_again : {false, true}) {
    const Tensor cache = Tensor::from<float>({1, 2, 1}, {1, 2});
    const Feeds feeds{{"cache", cache}, {"row", Tensor::from<float>({1, 1, 1}, {5})}};
    bool was_early = false;
    const auto watch = [&](const StepProfile&) { was_early |= cache.data<float>()[0] == 5; };
    const std::vector<Tensor> outputs =
        scatter_session(reads_again).run_into(feeds, {{"updated", cache}}, {.profile = watch});
    EXPECT_EQ(was_early, !reads_again);
    EXPECT_EQ(outputs[0].bytes().data(), cache.bytes().data());
    EXPECT_EQ(values<float>(cache), (std::vector<float>{5, 2}));
    EXPECT_EQ(outputs[1].data<float>()[0], reads_again ? -1 : -5);
  }
}

TEST(BoundOutputs, MayOverlapInputsAnyhow) {
  Tensor memory = Tensor::from<float>({3}, {1, 2, 3});
  const auto at = [&](int offset, Shape shape) {
    return Tensor::view(DataType::Float32, std::move(shape), &memory.data<float>()[offset]);
  };
  scatter_session(false).run_into({{"cache", at(0, {1, 2, 1})}, {"row", at(2, {1, 1, 1})}},
                                  {{"updated", at(1, {1, 2, 1})}, {"negative", at(0, {1, 1, 1})}});
  EXPECT_EQ(values<float>(memory), (std::vector<float>{-3, 3, 2}));
}

TEST(BoundOutputs, AreChecked) {
  const Session session = scatter_session(false);
  const Tensor row(DataType::Float32, {1, 1, 1});
  const auto refuses = [&](const Feeds& outputs, const std::string& text) {
    EXPECT_THAT(
        [&] {
          session.run_into({{"cache", Tensor(DataType::Float32, {1, 2, 1})}, {"row", row}},
                           outputs);
        },
        fails_with(ErrorCode::InvalidArgument, text));
  };
  refuses({{"other", row}}, "no output \"other\"");
  refuses({{"updated", Tensor()}}, "expected a tensor of numbers");
  refuses({{"updated", row.clone()}},
          "is float32 [1, 2, 1], but the tensor given for it is float32 [1, 1, 1]");
  refuses({{"negative", Tensor(DataType::Int32, {1, 1, 1})}}, "given for it is int32");
}

}  // namespace
}  // namespace ferrule::testing
