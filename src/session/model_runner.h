#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ferrule/options.h"
#include "runtime/runner.h"
#include "session/signature.h"

namespace ferrule::session {

/// Runs a model in this process, for any number of threads. In its plan every weight is a constant.
/// A run that feeds some gets a variant: the model compiled again, with just those as inputs.
class ModelRunner {
 public:
  using PlanPtr = std::shared_ptr<const runtime::Plan>;

  /// Makes the variant for some `Arguments::weights`. Any number of threads may call it at once.
  using Compile = std::function<PlanPtr(std::span<const std::size_t> weights, const RunOptions&)>;

  /// `compile` is null for a model that has no weights to feed.
  ModelRunner(PlanPtr plan, const SessionOptions& options, Compile compile);

  /// As `Runner::run`.
  std::vector<Tensor> run(const Arguments& arguments, const RunOptions& options,
                          const runtime::Places& places = {});

  const runtime::Plan& plan() const { return runner_.plan(); }
  void trim() { trim_all_but(nullptr); }

 private:
  struct Variant;
  using VariantPtr = std::shared_ptr<Variant>;

  VariantPtr find_variant(const std::vector<std::size_t>& weights);
  VariantPtr add_variant(const std::vector<std::size_t>& weights, const RunOptions& options);
  void trim_all_but(const runtime::Runner* spared);

  runtime::Runner runner_;
  const Compile compile_;
  std::atomic<std::uint64_t> runs_ = 0;
  std::vector<VariantPtr> variants_;  // Under `lock_process`. The one used last is the last.
};

}  // namespace ferrule::session
