#include "worker/entry.h"

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "worker/server.h"

namespace ferrule::isolation {

int worker_main(int count, char** words) {
  if (count > 2 && words[1] != release()) return kOtherReleaseExitCode;
  if (count != 3) {
    std::fprintf(stderr, "ferrule %s starts this program for its isolated sessions.\n",
                 release().c_str());
    return 2;
  }
  try {
    // Never destroyed, since its threads run until the process is ended.
    (new Server(std::strtoll(words[2], nullptr, 10)))->serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferrule-worker: %s\n", error.what());
    std::_Exit(1);
  }
}

}  // namespace ferrule::isolation
