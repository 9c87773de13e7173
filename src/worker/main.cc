// ferrule-worker, the process that an isolated session runs in. Only the library starts it.

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "worker/server.h"

int main(int count, char** words) {
  namespace isolation = ferrule::isolation;
  if (count > 2 && words[1] != isolation::release()) return isolation::kOtherReleaseExitCode;
  if (count != 3) {
    std::fprintf(stderr, "ferrule %s starts this program for its isolated sessions.\n",
                 isolation::release().c_str());
    return 2;
  }
  try {
    // Never destroyed, since its threads run until the process is ended.
    (new isolation::Server(std::strtoll(words[2], nullptr, 10)))->serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferrule-worker: %s\n", error.what());
    std::_Exit(1);
  }
}
