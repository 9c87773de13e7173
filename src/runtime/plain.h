#pragma once

#include <memory>
#include <vector>

#include "graph/op.h"
#include "runtime/device.h"

namespace ferrule::runtime {

/// The operand as a tensor: a view if it is dense, a copy if not, and none if it is omitted.
Tensor to_tensor(const Operand& operand);

/// Runs an operator's plain kernel on operands in host memory, however they lie.
void run_plain(const Op& op, const Call& call, Stream& stream);

KernelPtr plain_kernel(OpPtr op);

/// The device that has only plain kernels.
std::shared_ptr<const Device> reference_device();

}  // namespace ferrule::runtime
