#include "ferrule/ferrule.h"
#include "session/support/models.h"

namespace {

ferrule::Session* volatile leaked = nullptr;

}  // namespace

/// Leaves sessions alive in the ways that a plugin might, and returns an address in ferrule's code.
extern "C" [[gnu::visibility("default")]] void* use_ferrule(const char* device) {
  using namespace ferrule::testing;
  const ferrule::SessionOptions options{.device = ferrule::Device::open(device)};
  static const ferrule::Session global(network(), options);
  leaked = new ferrule::Session(network(), options);
  const bool agree = same_results(global.run(picture(1, 32, 32)), leaked->run(picture(1, 32, 32)));
  return agree ? reinterpret_cast<void*>(&ferrule::version) : nullptr;
}
