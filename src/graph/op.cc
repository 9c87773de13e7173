#include "graph/op.h"

#include <algorithm>
#include <vector>

#include "base/errors.h"
#include "graph/control.h"
#include "graph/evaluate.h"

namespace ferrule {

void EagerOp::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  std::ranges::move(run(inputs, outputs.size(), workers), outputs.begin());
}

void ControlOp::compute(Inputs /*inputs*/, Outputs /*outputs*/, const Workers& /*workers*/) const {
  fail(ErrorCode::Failed, "{} cannot be computed without its bodies", name());
}

void ViewOp::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const TensorFacts facts(inputs);
  std::vector<Shape> shapes;
  for (const Tensor& output : outputs) shapes.push_back(output.shape());
  const Strided source = Strided::dense(inputs[0].shape());
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a dense source always has a view.
    const Strided from = view(source, facts, shapes, index).value();
    copy_strided(element_size(inputs[0].type()), inputs[0].bytes().data(), from,
                 outputs[index].bytes().data(), Strided::dense(shapes[index]));
  }
}

}  // namespace ferrule
