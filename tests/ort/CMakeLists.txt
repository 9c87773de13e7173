file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ort_test ${sources})
set_target_properties(ort_test PROPERTIES UNITY_BUILD ON)
target_include_directories(ort_test PRIVATE ..)
target_link_libraries(ort_test PRIVATE
  ferrule_ort ferrule::static ferrule::protozero GTest::gmock_main)
if(NOT MSVC)
  target_compile_options(ort_test PRIVATE -O0)  # It compiles for far longer than it runs.
endif()

add_test(NAME ort COMMAND ort_test --gtest_brief=1 --gtest_filter=-Cuda.*:Dml.*)
