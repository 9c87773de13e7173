# ONNX Runtime's providers, config entries and profiles, for the C interface and Python alike. It is
# part of the library, and loads models through the public API.

ferrule_module(policy USES base LINKS ferrule::json)

# All that holds the C interface.
set(users ferrule_shared ferrule_static)
if(NOT SKBUILD)
  list(APPEND users ferrule_ort_static ferrule_worker_program)
endif()
foreach(user IN LISTS users)
  target_link_libraries(${user} PRIVATE ferrule_policy)
endforeach()
