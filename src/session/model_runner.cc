#include "session/model_runner.h"

#include <algorithm>
#include <utility>

#include "session/process.h"

namespace ferrule::session {
namespace {

/// Each has packed weights of its own.
constexpr std::size_t kMostVariants = 4;

std::vector<Tensor> run_with(runtime::Runner& runner, const std::vector<Tensor>& inputs,
                             const RunOptions& options, const runtime::Places& places) {
  const std::vector<std::size_t>& strict = runner.plan().strict_bools;
  if (strict.empty()) return runner.run(inputs, options, places);
  std::vector<Tensor> plain = inputs;
  for (const std::size_t input : strict) plain[input] = with_plain_bools(inputs[input]);
  return runner.run(plain, options, places);
}

}  // namespace

struct ModelRunner::Variant {
  Variant(std::vector<std::size_t> weights, PlanPtr plan, const runtime::Runner& sibling)
      : weights(std::move(weights)), runner(std::move(plan), sibling) {}

  const std::vector<std::size_t> weights;
  runtime::Runner runner;
};

ModelRunner::ModelRunner(PlanPtr plan, const SessionOptions& options, Compile compile)
    : runner_(std::move(plan), options.memory_limit, options.seed), compile_(std::move(compile)) {}

std::vector<Tensor> ModelRunner::run(const Arguments& arguments, const RunOptions& options,
                                     const runtime::Places& places) {
  if (!compile_) return run_with(runner_, arguments.tensors, options, places);
  RunOptions rest = options;
  VariantPtr variant;
  if (!arguments.weights.empty()) {
    const runtime::Clock::time_point start = runtime::Clock::now();
    variant = find_variant(arguments.weights);
    if (!variant) variant = add_variant(arguments.weights, options);
    if (rest.timeout) *rest.timeout -= runtime::Clock::now() - start;
  }
  runtime::Runner& chosen = variant ? variant->runner : runner_;
  // A runner frees idle memory only as it runs, and what the others keep counts against the limit.
  if (chosen.is_limited() || ++runs_ % runtime::kIdleRuns == 0) trim_all_but(&chosen);
  return run_with(chosen, arguments.tensors, rest, places);
}

ModelRunner::VariantPtr ModelRunner::find_variant(const std::vector<std::size_t>& weights) {
  const auto lock = lock_process();
  const auto found = std::ranges::find(variants_, weights, &Variant::weights);
  if (found == variants_.end()) return nullptr;
  std::rotate(found, found + 1, variants_.end());
  return variants_.back();
}

/// No run waits for another: those that come at once each compile, and the first result stays.
ModelRunner::VariantPtr ModelRunner::add_variant(const std::vector<std::size_t>& weights,
                                                 const RunOptions& options) {
  VariantPtr made = std::make_shared<Variant>(weights, compile_(weights, options), runner_);
  VariantPtr oldest;  // It is freed after the lock is.
  const auto lock = lock_process();
  const auto rival = std::ranges::find(variants_, weights, &Variant::weights);
  if (rival != variants_.end()) return *rival;
  if (variants_.size() == kMostVariants) {
    oldest = std::move(variants_.front());
    variants_.erase(variants_.begin());
  }
  return variants_.emplace_back(made);
}

void ModelRunner::trim_all_but(const runtime::Runner* spared) {
  if (spared != &runner_) runner_.trim();
  std::vector<VariantPtr> variants;
  {
    const auto lock = lock_process();
    variants = variants_;
  }
  for (const VariantPtr& variant : variants) {
    if (spared != &variant->runner) variant->runner.trim();
  }
}

}  // namespace ferrule::session
