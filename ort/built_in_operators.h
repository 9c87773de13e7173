// A built-in operator that a custom kernel calls.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ferrule/session.h"
#include "ort/custom.h"

namespace ferrule::ort {

struct OrtOpAttr {
  std::string encoded;  ///< As in a model.
};

/// The tasks of one kernel may call it from several threads.
struct OrtOp {
  std::string type;
  std::string domain;
  int version;
  size_t inputs;
  size_t outputs;
  std::vector<OrtOpAttr> attributes;

  mutable std::mutex mutex = {};
  mutable std::map<std::vector<DataType>, Session> sessions = {};  ///< By the inputs' types.
};

}  // namespace ferrule::ort
