#include "commands.h"
#include "text.h"

namespace ferrule::cli {

Device open_device(const ModelArguments& model) {
  return model.options.isolate ? Session::isolated_device(model.device)
                               : Device::open(model.device);
}

Session load(const ModelArguments& model) {
  SessionOptions options = model.options;
  options.device = open_device(model);
  Session session(model.path, options);
  for (const std::string& warning : session.warnings()) report("warning", warning);
  return session;
}

}  // namespace ferrule::cli
