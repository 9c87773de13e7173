// Uses one model from many threads in every way at once, and checks each result against a serial
// run.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <random>
#include <thread>

#include "commands.h"
#include "feeds.h"
#include "text.h"
#include "threads.h"
#include "timing.h"

namespace ferrule::cli {
namespace {

using Results = std::vector<Tensor>;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint32_t below(std::size_t count) { return static_cast<std::uint32_t>(engine_() % count); }

 private:
  std::mt19937_64 engine_;
};

/// Inputs, with what a run on one thread made of them.
struct Case {
  Feeds feeds;
  Results expected;
  std::size_t checkpoints = 0;  ///< How often that run asked whether to stop.
  double ms = 0;
};

/// A small batch, the sides of a picture in multiples of 32, or a short sequence.
std::int64_t random_size(std::size_t axis, std::size_t rank, Dice& dice) {
  if (axis == 0) return 1 + dice.below(3);
  return rank >= 4 ? 32 * (1 + std::int64_t{dice.below(7)}) : 1 + dice.below(64);
}

Feeds random_feeds(const ModelInfo& info, const std::map<std::string, Shape>& given, Dice& dice) {
  std::map<std::string, std::int64_t> named;
  Feeds feeds;
  for (const TensorInfo& input : info.inputs) {
    Shape shape;
    if (given.contains(input.name)) {
      shape = given.at(input.name);
    } else if (!input.shape && !holds_maps(input.type)) {
      fail("input \"{}\" has no declared shape: give it with --shapes", input.name);
    } else if (input.shape) {
      for (const auto& [size, name] : *input.shape) {
        const std::int64_t fresh = random_size(shape.size(), input.shape->size(), dice);
        shape.push_back(
            size.value_or(name.empty() ? fresh : named.emplace(name, fresh).first->second));
      }
    }
    Tensor& tensor = feeds[input.name] = made_up_tensor(input.type, shape, dice.below(1U << 30));
    // Made-up integers are all ones. A zero is as valid an index, and tells the cases apart.
    if (const std::size_t width = element_size(input.type); width > 0 && tensor.size() > 1) {
      std::ranges::fill(tensor.bytes().subspan(dice.below(tensor.size()) * width, width),
                        std::byte{0});
    }
  }
  return feeds;
}

/// Leaves out the inputs that the model refuses.
std::vector<Case> make_cases(const Session& serial, const StressArguments& arguments) {
  constexpr std::size_t kCases = 8;
  constexpr int kAttempts = 100;
  const std::map<std::string, Shape> given = parse_shapes(serial.info(), arguments.shapes);
  Dice dice(arguments.seed);
  std::vector<Case> cases;
  std::string refusal;
  for (int attempt = 0; attempt < kAttempts && cases.size() < kCases; ++attempt) {
    Case made{random_feeds(serial.info(), given, dice)};
    try {
      const Stopwatch run;
      made.expected = serial.run(
          made.feeds, {.cancelled = [&] { return ++made.checkpoints == 0; }, .run_number = 0});
      made.ms = run.ms();
      cases.push_back(std::move(made));
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
  if (cases.empty()) fail("the model refuses made-up inputs; try --shapes. {}", refusal);
  return cases;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  if (is_container(a.type())) return std::ranges::equal(a.items(), b.items(), same_bits);
  if (a.type() != DataType::String) return std::ranges::equal(a.bytes(), b.bytes());
  return std::ranges::equal(a.data<std::string_view>(), b.data<std::string_view>());
}

struct Tally {
  std::atomic<std::size_t> correct = 0;
  std::atomic<std::size_t> cancelled = 0;
  std::atomic<std::size_t> timed_out = 0;
  std::atomic<std::size_t> found_closed = 0;
  std::atomic<std::size_t> loads = 0;
  std::atomic<std::size_t> trims = 0;
  std::atomic<std::size_t> closes = 0;
  std::atomic<std::size_t> drops = 0;
  std::atomic<std::size_t> faults = 0;
};

/// A few sessions, which every thread uses, replaces, closes and drops.
class Stress {
 public:
  Stress(ModelArguments model, std::vector<Case> cases)
      : model_(std::move(model)), cases_(std::move(cases)) {}

  /// Does one thing at random. Any number of threads may.
  void act(Dice& dice) {
    const std::size_t slot = dice.below(sessions_.size());
    const std::uint32_t percent = dice.below(100);
    try {
      std::shared_ptr<Loaded> loaded = get(slot);
      if (!loaded || percent < 2) loaded = reload(slot, dice);
      if (percent < 94) {
        run(*loaded, dice);
      } else if (percent < 98) {
        loaded->session.trim();
        ++tally.trims;
      } else if (percent < 99) {
        loaded->closed = true;
        loaded->session.close();
        ++tally.closes;
      } else {
        put(slot, nullptr);
        ++tally.drops;
      }
      if (loaded->closed && dice.below(2) == 0) put(slot, nullptr);
    } catch (const std::exception& error) {
      fault(error.what());
    }
  }

  Tally tally;

 private:
  struct Loaded {
    Session session;
    std::atomic<bool> closed = false;
  };

  std::shared_ptr<Loaded> get(std::size_t slot) {
    const std::scoped_lock lock(mutex_);
    return sessions_[slot];
  }

  /// The old session goes after the lock does.
  void put(std::size_t slot, std::shared_ptr<Loaded> loaded) {
    const std::scoped_lock lock(mutex_);
    sessions_[slot].swap(loaded);
  }

  std::shared_ptr<Loaded> reload(std::size_t slot, Dice& dice) {
    SessionOptions options = model_.options;
    options.device = open_device(model_);
    options.threads = static_cast<int>(dice.below(4));
    std::shared_ptr<Loaded> loaded(new Loaded{Session(model_.path, options)});
    put(slot, loaded);
    ++tally.loads;
    return loaded;
  }

  void run(const Loaded& loaded, Dice& dice) {
    const Case& chosen = cases_[dice.below(cases_.size())];
    RunOptions options{.run_number = 0};
    if (const std::uint32_t tenth = dice.below(10); tenth == 0) {
      options.cancelled = [left = dice.below(chosen.checkpoints + 1)]() mutable {
        return left-- == 0;
      };
    } else if (tenth == 1) {
      options.timeout = std::chrono::duration_cast<std::chrono::nanoseconds>(
          Milliseconds(chosen.ms * dice.below(100) / 50));
    }
    try {
      if (std::ranges::equal(loaded.session.run(chosen.feeds, options), chosen.expected,
                             same_bits)) {
        ++tally.correct;
      } else {
        fault("a run's outputs differ from the serial run's");
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Cancelled && options.cancelled) {
        ++tally.cancelled;
      } else if (error.code() == ErrorCode::TimedOut && options.timeout) {
        ++tally.timed_out;
      } else if (error.code() == ErrorCode::Closed && loaded.closed) {
        ++tally.found_closed;
      } else {
        throw;
      }
    }
  }

  void fault(std::string_view what) {
    constexpr std::size_t kMostReported = 10;
    if (tally.faults++ < kMostReported) report("error", what);
  }

  const ModelArguments model_;
  const std::vector<Case> cases_;
  std::mutex mutex_;
  std::array<std::shared_ptr<Loaded>, 3> sessions_;
};

void print_summary(const StressArguments& arguments, const std::string& device,
                   const Tally& tally) {
  print_table(
      {{"Model", arguments.model.path},
       {"Device", device},
       {"Stress", formatted("{} threads for {} s, seed {}", arguments.threads, arguments.seconds,
                            arguments.seed)},
       {"Runs", formatted("{} correct, {} cancelled, {} timed out, {} refused as closed",
                          tally.correct.load(), tally.cancelled.load(), tally.timed_out.load(),
                          tally.found_closed.load())},
       {"Sessions", formatted("{} loaded, {} trimmed, {} closed, {} dropped", tally.loads.load(),
                              tally.trims.load(), tally.closes.load(), tally.drops.load())},
       {"Faults", formatted("{}", tally.faults.load())}},
      "<<");
}

}  // namespace

int execute(const StressArguments& arguments) {
  // With one seed and one run number, a model that draws random numbers draws the same each time.
  ModelArguments seeded = arguments.model;
  seeded.options.seed = arguments.seed;
  ModelArguments serial = seeded;
  serial.options.threads = 1;
  const Stopwatch preparing;
  Stress stress(seeded, make_cases(load(serial), arguments));
  const double end_ms = arguments.seconds * 1000;
  // A thread has hung if it is not back a minute after all could have done that much, one by one.
  const double hung_ms = end_ms + 60'000 + (preparing.ms() * arguments.threads);
  const std::string device = open_device(arguments.model).description();

  std::atomic<int> working = arguments.threads;
  const Stopwatch since_start;
  on_threads(arguments.threads + 1, [&](int thread) {
    if (thread < arguments.threads) {
      Dice dice((std::uint64_t{arguments.seed} << 32) + thread + 1);
      do {
        stress.act(dice);
      } while (since_start.ms() < end_ms);
      --working;
      return;
    }
    while (working > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      if (since_start.ms() < hung_ms || working == 0) continue;
      report("error", formatted("{} threads have hung", working.load()));
      std::_Exit(1);
    }
  });
  print_summary(arguments, device, stress.tally);
  if (stress.tally.faults == 0 && stress.tally.correct == 0)
    fail("no run finished: raise --seconds");
  return stress.tally.faults == 0 ? 0 : 1;
}

}  // namespace ferrule::cli
