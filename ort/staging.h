// Card memory for the inputs that clients bind from the host.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "ferrule/session.h"
#include "ort/value.h"

namespace ferrule::ort {

/// One binding's copies of its inputs. Each keeps its address from one copy to the next, so that
/// runs keep their graph, and nothing is freed, which would wait for the whole card. For one thread
/// at a time.
class Staging {
 public:
  explicit Staging(const Session& session);

  /// A copy of a tensor of numbers on the host: on the card, if that is where runs read the input.
  /// It takes the place of the last copy, unless that is still in use.
  OrtValue copy(Text input, const OrtValue& value);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t size = 0;
  };

  OrtMemoryInfo card_;
  std::map<std::string, Block, std::less<>> blocks_;
};

/// What a session's bindings have left for the next, since many clients make one for each run. For
/// any number of threads.
class SpareStagings {
 public:
  std::unique_ptr<Staging> take(const Session& session);
  void keep(std::unique_ptr<Staging> staging) noexcept;

 private:
  std::mutex mutex_;
  std::array<std::unique_ptr<Staging>, 16> spares_;
};

}  // namespace ferrule::ort
