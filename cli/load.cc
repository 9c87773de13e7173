#include "commands.h"
#include "text.h"

namespace ferrule::cli {

Session load(const ModelArguments& model) {
  SessionOptions options = model.options;
  options.device = Device::open(model.device);
  Session session(model.path, options);
  for (const std::string& warning : session.warnings()) report("warning", warning);
  return session;
}

}  // namespace ferrule::cli
