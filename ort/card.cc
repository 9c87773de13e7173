#include "ort/card.h"

#include <iterator>

#include "ort/status.h"

namespace ferrule::ort {
namespace {

[[noreturn]] void refuse_card() {
  unsupported("tensors in CUDA memory are not supported: pass tensors on the host");
}

}  // namespace

std::shared_ptr<void> allocate_on_card(int /*card*/, size_t /*size*/) { refuse_card(); }

Tensor download(const OrtValue& /*source*/) { refuse_card(); }

void upload(const void* /*bytes*/, const OrtValue& /*target*/) { refuse_card(); }

OrtValue to_value(const DeviceTensor& /*tensor*/, const OrtMemoryInfo& /*memory*/) {
  refuse_card();
}

DeviceIo tensors_on_card(const Model& /*model*/, const Request& /*request*/) { return {}; }

std::vector<AnyTensor> run_with_card(const Session& session, const Feeds& feeds,
                                     const DeviceIo& /*io*/, const RunOptions& options) {
  std::vector<Tensor> outputs = session.run(feeds, options);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace ferrule::ort
