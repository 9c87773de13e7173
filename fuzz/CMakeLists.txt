add_library(load_and_run OBJECT load_and_run.cc)
target_link_libraries(load_and_run PUBLIC ferrule::static)

# Any compiler can replay inputs.
add_executable(fuzz_replay replay.cc)
target_link_libraries(fuzz_replay PRIVATE load_and_run)
file(GLOB regressions CONFIGURE_DEPENDS regressions/* ${PROJECT_SOURCE_DIR}/tests/plans/*.plan)
add_test(NAME fuzz_regressions COMMAND fuzz_replay ${regressions})

if(FERRULE_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fuzzer mutate.cc)
  target_link_libraries(fuzzer PRIVATE load_and_run ferrule::protozero ferrule::xxhash)
  target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # Steering by the mutator's own branches would teach the fuzzer nothing.
  target_compile_options(fuzzer PRIVATE -fno-sanitize=fuzzer-no-link)
endif()
