#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "gpu/driver.h"
#include "runtime/plan.h"
#include "support/trial_model.h"

namespace ferrule::testing {

/// The back end over a driver, with a CPU of one thread as its host.
std::shared_ptr<const runtime::Device> device_over(const std::shared_ptr<gpu::Driver>& driver);

/// Holds the GPU's kernels against the plain ones.
class GpuTrial : public TrialModel {
 public:
  using TrialModel::TrialModel;

  /// From one to `max_rank` axes, whose sizes are often multiples of four.
  Shape some_shape(int64_t min_rank = 1, int64_t max_rank = 4);

  /// A scattered value of any type that `Cast` makes of whole numbers in this range.
  std::string scattered_integers(DataType type, const Shape& shape, int64_t low, int64_t high);

  std::shared_ptr<const runtime::Plan> plan_on(const std::shared_ptr<gpu::Driver>& driver,
                                               Precision precision = Precision::Float32) const;

  /// What the plain kernels give for the model as it is written.
  std::vector<Tensor> expected() const;

  /// Expects those outputs from every driver, and no step on the host but copies. Adds the names of
  /// the kernels that ran to `kernels`.
  void check(std::set<std::string>& kernels, float tolerance = 1e-5F) const;

  /// The same on one driver.
  void check_on(const std::shared_ptr<gpu::Driver>& driver, std::set<std::string>& kernels,
                float tolerance = 1e-5F, Precision precision = Precision::Float32) const;

  bool optimizes = true;
};

}  // namespace ferrule::testing
