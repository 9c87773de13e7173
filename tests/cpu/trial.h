#pragma once

#include <set>
#include <string>
#include <vector>

#include "ferrule/options.h"
#include "support/trial_model.h"

namespace ferrule::testing {

/// Holds the CPU's tuned kernels against the plain ones.
class Trial : public TrialModel {
 public:
  using TrialModel::TrialModel;

  /// Expects the reference's outputs from every instruction set that runs here, and the same bits
  /// from one thread and from three. Adds the names of the kernels that ran to `kernels`.
  void check(std::set<std::string>& kernels, float tolerance = 1e-5F, bool winograd = true) const;

  /// The outputs of each instruction set, for a test that judges them itself.
  std::vector<std::vector<Tensor>> tuned_outputs(std::set<std::string>& kernels,
                                                 bool winograd = true) const;
  std::vector<Tensor> plain_outputs() const;

  Precision precision = Precision::Float32;
};

}  // namespace ferrule::testing
