#pragma once

#include <chrono>
#include <cstdint>
#include <string>

// The process that ferrule is a guest in.
namespace ferrule {

/// A variable's value, in UTF-8. Empty if it is not set.
std::string environment(const char* name);

/// Differs in the child of a fork.
std::int64_t process_id();

/// Whether Windows is running the destructors of an ending process's DLLs. It has killed the other
/// threads by then, so whoever waits for one, or for a lock that one held, hangs.
bool is_detaching();

#if defined(_WIN32)
/// As `atexit`, and true if that worked. In a DLL, `atexit` alone would wait for the DLL's turn to
/// be detached. This also tells the C runtimes that the program may exit through, so `handler` runs
/// while the other threads live. It may run more than once.
bool at_program_exit(void (*handler)());
#endif

/// Whether this thread holds the lock of Windows's loader, as it does in the destructor of a
/// `thread_local`. No other thread can start or end meanwhile.
bool holds_loader_lock();

/// Sleeps for about that long. On Windows, `sleep_for` makes a short time 0 or 16 ms.
void nap(std::chrono::nanoseconds duration);

/// Why this thread's last call of the system failed, by `errno` or `GetLastError`, in UTF-8.
std::string last_system_error();

}  // namespace ferrule
