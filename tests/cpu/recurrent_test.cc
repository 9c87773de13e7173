#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

std::string add_lengths(Trial& trial, std::int64_t batch, std::int64_t steps) {
  std::vector<std::int32_t> lengths(batch);
  for (std::int32_t& length : lengths)
    length = static_cast<std::int32_t>(trial.random.integer(0, steps));
  return trial.feed(Tensor::from({batch}, lengths));
}

TEST(Recurrent, AnySizeDirectionAndLength) {
  for (unsigned seed = 0; seed < 90; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::int64_t gates = std::array{1, 3, 4}[seed % 3];
    const std::string direction = random.pick({"forward", "reverse", "bidirectional"});
    const std::int64_t directions = direction == "bidirectional" ? 2 : 1;
    const std::int64_t hidden = seed < 9 ? 200 : random.pick({1, 7, 16, 70});
    const std::int64_t batch = seed < 9 ? 2 : (seed < 18 ? 101 : random.integer(1, 4));
    const std::int64_t steps = random.integer(0, 7);
    const std::int64_t width = random.pick({1, 5, 33});
    const bool batch_first = random.flip();
    const Shape state =
        batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
    const auto maybe = [&](const std::string& name) { return random.flip() ? name : ""; };
    Names inputs{
        trial.scattered(batch_first ? Shape{batch, steps, width} : Shape{steps, batch, width}),
        seed % 4 == 0 ? trial.scattered({directions, gates * hidden, width}, -0.5F, 0.5F)
                      : trial.weights({directions, gates * hidden, width}, 0.5F),
        trial.weights({directions, gates * hidden, hidden}, 0.1F),
        maybe(trial.weights({directions, 2 * gates * hidden})),
        maybe(add_lengths(trial, batch, steps)),
        maybe(trial.scattered(state))};
    Names outputs{"y", "h"};
    if (gates == 4) {
      inputs.push_back(maybe(trial.scattered(state)));
      inputs.push_back(maybe(trial.scattered({directions, 3 * hidden})));
      outputs.emplace_back("c");
    }
    trial.named_node(gates == 1 ? "RNN" : (gates == 3 ? "GRU" : "LSTM"), inputs, outputs,
                     {{"direction", direction},
                      {"layout", batch_first ? 1 : 0},
                      {"clip", random.pick({0.7F, 1e9F})},
                      {"input_forget", gates == 4 ? random.integer(0, 1) : 0},
                      {"linear_before_reset", random.integer(0, 1)}});
    for (const std::string& output : outputs) trial.output(output);
    std::set<std::string> kernels;
    trial.check(kernels);
    EXPECT_TRUE(kernels.contains(seed % 4 == 0 ? "recurrent, packed in the run" : "recurrent"))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace ferrule::testing
