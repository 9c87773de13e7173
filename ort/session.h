#pragma once

#include <memory>
#include <string>

#include "ferrule/session.h"
#include "ort/backlog.h"
#include "ort/env.h"
#include "ort/options.h"
#include "ort/profile.h"
#include "ort/staging.h"

namespace ferrule::ort {

/// All that a run needs. Each run holds it, so the client may release its session meanwhile.
struct Model {
  Session session;
  Provider provider;

  std::shared_ptr<Log> log;
  std::string log_id;
  Severity log_level;

  std::unique_ptr<Profile> profile;  ///< Null if none was asked for.
  std::shared_ptr<Backlog> backlog;
  std::shared_ptr<SpareStagings> stagings = std::make_shared<SpareStagings>();
};

struct OrtSession {
  /// Writes the profile, if the client has not.
  ~OrtSession();

  std::shared_ptr<const Model> model;
  std::map<std::string, int64_t> sizes;  ///< What named dynamic axes are reported to have.
  bool owns_log;
};

struct OrtModelMetadata : ModelInfo {};

}  // namespace ferrule::ort
