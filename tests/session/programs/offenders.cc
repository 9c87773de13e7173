// One of each kind of state that the library must not have, to show that its test can fail.
#include <string>

int zeroed;
int initialised = 1;

const std::string& with_destructors(const char* text) {
  static const std::string per_process = text;
  thread_local const std::string per_thread = text;
  return per_process < per_thread ? per_process : per_thread;
}
