# Included by `make test-arm`. Only the kernels' speed matters under emulation, so the rest is built
# without optimising, in half the time.
function(ferrule_skip_optimizing)
  foreach(part graph onnx passes runtime gpu session vision cli ort)
    target_compile_options(ferrule_${part} PRIVATE -O0)
  endforeach()
  target_compile_options(gtest PRIVATE -O0)
  target_compile_options(gmock PRIVATE -O0)
endfunction()
cmake_language(DEFER CALL ferrule_skip_optimizing)
