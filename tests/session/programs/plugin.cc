#include <cstdlib>

#include "ferrule/ferrule.h"
#include "session/support/models.h"

#if defined(_WIN32)
#define PLUGIN_EXPORT extern "C" __declspec(dllexport)
#else
#define PLUGIN_EXPORT extern "C" [[gnu::visibility("default")]]
#endif

namespace ferrule::testing {
namespace {

Session* volatile leaked = nullptr;

Feeds feeds() { return picture(1, 32, 32); }

/// Runs once more as the process ends. On Windows the other threads have been killed by then.
struct LastRun {
  ~LastRun() {
    if (!same_results(session.run(feeds()), expected)) std::_Exit(1);
  }

  const Session session{network(), {.device = Device::cpu(3)}};
  const Results expected = session.run(feeds());
};

}  // namespace

/// Leaves sessions alive in the ways that a plugin might, and returns an address inside ferrule.
PLUGIN_EXPORT const void* use_ferrule(const char* device) {
  const SessionOptions options{.device = Device::open(device)};
  static const LastRun last;
  static const Session global(network(), options);
  if (leaked == nullptr) leaked = new Session(network(), options);
  const Results own = Session(network(), options).run(feeds());
  const bool agree =
      same_results(global.run(feeds()), own) && same_results(leaked->run(feeds()), own);
  return agree ? version().data() : nullptr;
}

}  // namespace ferrule::testing
