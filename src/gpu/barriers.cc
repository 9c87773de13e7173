#include "gpu/barriers.h"

#include <algorithm>
#include <vector>

namespace ferrule::gpu {
namespace {

struct Access {
  const Memory* memory;
  std::size_t begin;
  std::size_t end;
  bool writes;

  bool conflicts_with(const Access& other) const {
    return (writes || other.writes) && memory == other.memory && begin < other.end &&
           other.begin < end;
  }
};

Access access_to(const Range& range, std::size_t alignment, bool writes) {
  return {range.memory.get(), range.offset / alignment * alignment, range.offset + range.bytes,
          writes};
}

}  // namespace

void place_barriers(std::span<Command> commands, std::size_t alignment) {
  // So many independent commands fill any card, and the search stays short.
  constexpr std::size_t kMaxPending = 512;
  std::vector<Access> pending;
  std::vector<Access> own;
  for (Command& command : commands) {
    own.clear();
    if (command.program == nullptr) {
      own = {access_to(command.from, 1, false), access_to(command.to, 1, true)};
    }
    for (const Argument& argument : command.arguments) {
      own.push_back(access_to(argument, alignment, own.size() >= command.inputs));
    }
    command.barrier =
        pending.size() > kMaxPending ||
        std::ranges::find_first_of(own, pending, &Access::conflicts_with) != own.end();
    if (command.barrier) pending.clear();
    pending.insert(pending.end(), own.begin(), own.end());
  }
}

}  // namespace ferrule::gpu
