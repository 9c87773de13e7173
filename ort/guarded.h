// Turns a CALL into a function that a client can call.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <type_traits>

#include "ort/api.h"
#include "ort/status.h"

namespace ferrule::ort {

/// A string literal as a template argument.
template <size_t N>
struct CallName {
  constexpr CallName(const char (&name)[N]) { std::copy_n(name, N, text); }
  char text[N];
};

template <class Parameter>
bool is_missing([[maybe_unused]] typename Passed<Parameter>::Type argument) {
  if constexpr (std::is_same_v<Parameter, decltype(argument)>) {
    return false;
  } else {
    return argument == nullptr;
  }
}

[[gnu::noinline]] inline void refuse_missing(std::initializer_list<bool> missing) {
  const auto* const first = std::ranges::find(missing, true);
  if (first != missing.end()) invalid("argument ", first - missing.begin() + 1, " is null");
}

template <class Parameter>
decltype(auto) received(typename Passed<Parameter>::Type argument) {
  if constexpr (std::is_reference_v<Parameter> && !std::is_same_v<Parameter, Path>) {
    return *argument;
  } else {
    return argument;
  }
}

/// No exception passes this.
template <CallName name, auto function, class... Parameters>
OrtStatus* guarded(typename Passed<Parameters>::Type... arguments) noexcept {
  try {
    refuse_missing({is_missing<Parameters>(arguments)...});
    if constexpr (!std::is_null_pointer_v<decltype(function)>) {
      function(received<Parameters>(arguments)...);
    }
    return nullptr;
  } catch (...) {
    return status_of_exception(name.text);
  }
}

template <CallName name>
OrtStatus* refused() noexcept {
  return make_status(StatusCode::NotImplemented,
                     {name.text, ": ferrule, which stands in for ONNX Runtime, does not have it"});
}

template <CallName name, auto function>
constexpr auto kAppend = guarded<name, function, OrtSessionOptions&, int>;

}  // namespace ferrule::ort
