#pragma once

#include <memory>
#include <string>

#include "ferrule/session.h"
#include "ort/backlog.h"
#include "ort/env.h"
#include "ort/options.h"
#include "ort/staging.h"

namespace ferrule::ort {

/// All that a run needs. Each run holds it, so the client may release its session meanwhile.
struct Model {
  Session session;
  policy::Provider provider;

  std::shared_ptr<Log> log;
  std::string log_id;
  Severity log_level;

  std::unique_ptr<policy::Profile> profile;  ///< Null if none was asked for.
  std::shared_ptr<Backlog> backlog;
  std::shared_ptr<SpareStagings> stagings = std::make_shared<SpareStagings>();
};

struct OrtSession {
  /// Writes the profile, if the client has not.
  ~OrtSession();

  std::shared_ptr<const Model> model;
  bool owns_log;
};

struct OrtModelMetadata : ModelInfo {};

}  // namespace ferrule::ort
