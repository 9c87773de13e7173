#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

// The operating system's objects. What fails throws Error: "cannot <action>: <the system's cause>".
namespace ferrule::os {

/// Owns a descriptor or a handle, which no other program inherits.
class Handle {
 public:
  Handle() = default;
  explicit Handle(std::intptr_t value) : value_(value) {}
  Handle(Handle&& other) noexcept : value_(std::exchange(other.value_, kNone)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Handle();

  explicit operator bool() const { return value_ != kNone; }
  std::intptr_t value() const { return value_; }

 private:
  static constexpr std::intptr_t kNone = -1;
  std::intptr_t value_ = kNone;
};

#if defined(_WIN32)

[[noreturn]] void fail_to(std::string_view action, unsigned long error);

/// With this thread's last error.
[[noreturn]] void fail_to(std::string_view action);

inline void* raw(const Handle& handle) { return reinterpret_cast<void*>(handle.value()); }

/// Owns the result of a call that makes a handle, or throws.
Handle adopt(void* made, std::string_view action);

#else

/// A child process can be given the descriptors below this.
inline constexpr int kFirstOwnDescriptor = 4;

[[noreturn]] void fail_with(int error, std::string_view action);

inline int descriptor(const Handle& handle) { return static_cast<int>(handle.value()); }

/// Owns the result of a call that makes a descriptor, or throws. It is moved past those that a
/// child is given, which a host may have closed and still write to.
Handle adopt(int made, std::string_view action);

std::pair<Handle, Handle> socket_pair();

/// The flags with which sending to one of those raises no SIGPIPE.
int without_signal() noexcept;

#endif

}  // namespace ferrule::os
