#include "subject.h"

#include <utility>

#include "base/errors.h"
#include "cli/feeds.h"
#include "cpu/device.h"
#include "gpu/device.h"

namespace ferrule::probe {

Subject::Subject(std::shared_ptr<gpu::Driver> card, Precision precision, const std::string& model,
                 const std::vector<std::string>& inputs)
    : tap_(std::make_shared<Tap>(std::move(card))),
      model_(session::compile(model, gpu::make_device(tap_, cpu::make_device(1)),
                              {.precision = precision})) {
  if (!model_.warnings.empty()) fail(ErrorCode::Failed, "{}", model_.warnings.front());
  arguments_ = session::arrange_inputs(
      model_.info, cli::read_feeds(cli::parse_input_files(model_.info, inputs)));
}

std::vector<gpu::Command> Subject::capture() const {
  model_.runner->trim();
  tap_->recorded.clear();
  run();
  return std::exchange(tap_->recorded, {});
}

}  // namespace ferrule::probe
