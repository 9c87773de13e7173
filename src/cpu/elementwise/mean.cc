// Mean, which a program could not give exactly for equal values.
#include <algorithm>
#include <array>

#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "cpu/simd/reductions.h"
#include "ops/elementwise/elementwise.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class MeanKernel final : public Kernel {
 public:
  std::string_view name() const override { return "mean"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& out = call.outputs[0];
    const std::size_t count = call.inputs.size();
    std::vector<Strided> views{out};
    for (const Operand& input : call.inputs) views.push_back(input.broadcast(out.shape));
    const RowWalk walk(views);
    for (std::size_t i = 1; i <= count; ++i) {
      if (walk.step(i) != 1) return runtime::run_plain(ops::Mean(), call, stream);
    }
    for_each_run(stream, walk, std::ssize(call.inputs), [&](RowWalk::Offsets at, int64_t length) {
      std::array<const float*, RowWalk::kMaxOperands> rows{};
      for (std::size_t i = 0; i < count; ++i)
        rows[i] = call.inputs[i].elements<float>() + at[i + 1];
      stream.simd.reductions.average({rows.data(), count}, std::ssize(call.inputs), length,
                                     out.elements<float>() + at[0]);
    });
  }
};

}  // namespace

KernelPtr lower_mean(const Node& node, const Lowering& /*lowering*/) {
  const bool fits = node.as<ops::Mean>() != nullptr && node.inputs.size() < RowWalk::kMaxOperands;
  return fits ? std::make_unique<MeanKernel>() : nullptr;
}

}  // namespace ferrule::cpu
