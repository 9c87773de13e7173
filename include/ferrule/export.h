#pragma once

/// Marks what the shared library exports. Everything else is hidden. It exports no data, so on
/// Windows a program needs no dllimport, and one set of headers serves the static library too.
#if !defined(_WIN32)
#define FERRULE_API __attribute__((visibility("default")))
#elif defined(FERRULE_EXPORTS)
#define FERRULE_API __declspec(dllexport)
#else
#define FERRULE_API
#endif
