#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "session/compile.h"
#include "session/isolation/wire.h"

namespace ferrule::isolation {

/// A worker's side: it answers each of the parent's channels on a thread of its own.
class Server {
 public:
  explicit Server(std::int64_t parent_id) : parent_(parent_id) {}

  /// Ends the process once the parent has gone.
  [[noreturn]] void serve();

 private:
  void converse(Channel& channel);

  /// Reads the rest of a request, and writes the answer.
  void answer(Request request, Channel& channel);
  void load(const Job& job);
  void run(Channel& channel);
  bool is_spent();

  Parent parent_;

  // Written by the first load. Every channel asks for a load before it uses them.
  std::mutex loading_;
  std::optional<session::Compiled> model_;
  std::optional<Error> load_error_;
};

}  // namespace ferrule::isolation
