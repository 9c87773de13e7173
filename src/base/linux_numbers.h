#pragma once

// A wheel is built with headers from before these calls, and must still use them where the kernel
// has them. The numbers are Linux's own.
#if defined(__linux__)

#include <sys/syscall.h>

#if !defined(SYS_memfd_create) && defined(__x86_64__)
#define SYS_memfd_create 319
#elif !defined(SYS_memfd_create) && defined(__aarch64__)
#define SYS_memfd_create 279
#endif

// From here on, a call has one number on x86 and Arm.
#if !defined(SYS_close_range)
#define SYS_close_range 436
#endif
#if !defined(SYS_pidfd_open)
#define SYS_pidfd_send_signal 424
#define SYS_pidfd_open 434
#endif

namespace ferrule::os {
inline constexpr unsigned kMemfdCloseOnExec = 1;
inline constexpr unsigned kMemfdAllowSealing = 2;
inline constexpr int kAddSeals = 1033;
inline constexpr int kSealShrink = 2;
}  // namespace ferrule::os

#endif
