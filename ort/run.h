// One run, whichever call asked for it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ort/session.h"
#include "ort/value.h"

namespace ferrule::ort {

struct Output {
  std::string name;

  /// If it is a tensor, the result is written into it. Otherwise the result is a new value, in the
  /// memory that this names.
  OrtValue target;
};

/// It shares the values' elements, so the client may release the values themselves.
struct Request {
  std::map<std::string, OrtValue> inputs;
  std::vector<Output> outputs;
};

/// Returns a value for each output. `options` may be null.
std::vector<OrtValue> run_request(const Model& model, const Request& request,
                                  const OrtRunOptions* options);

}  // namespace ferrule::ort
