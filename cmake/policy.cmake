# ONNX Runtime's providers, config entries and profiles, for the C interface and Python alike. It is
# part of the library, and loads models through the public API.

ferrule_module(policy USES base LINKS ferrule::json)

foreach(library ferrule_shared ferrule_static ferrule_ort_static)
  if(TARGET ${library})
    target_link_libraries(${library} PRIVATE ferrule_policy)
  endif()
endforeach()
