#pragma once

/// Marks what the shared library exports. Everything else is hidden.
#if defined(_WIN32)
#define FERRULE_API
#else
#define FERRULE_API __attribute__((visibility("default")))
#endif
