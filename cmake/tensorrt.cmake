# TensorRT's interface over the public API. The drop-in folder's `tensorrt` is laid out as an unpacked
# TensorRT is, with `include` and `lib`.

set(source ${PROJECT_SOURCE_DIR}/trt)
add_library(ferrule_trt OBJECT ${source}/context.cc ${source}/engine.cc ${source}/ports.cc)
add_library(ferrule_trt_c OBJECT ${source}/c_api.cc ${source}/narrow_path.cc)
target_include_directories(ferrule_trt PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ferrule_trt_c PUBLIC ferrule_trt)

ferrule_link_into(${FERRULE_DROP_IN_BUILT}/tensorrt ${source}/include)
install(DIRECTORY ${source}/include DESTINATION ${FERRULE_DROP_IN}/tensorrt)

# Programs link these too, besides nvinfer.
set(FERRULE_TRT_COMPANIONS nvonnxparser nvinfer_plugin nvparsers)

if(WIN32)  # cmake/windows.cmake puts the interface in ferrule.dll.
  return()
endif()

add_library(ferrule_nvinfer SHARED)
target_link_libraries(ferrule_nvinfer PRIVATE ferrule_trt ferrule_trt_c)
target_include_directories(ferrule_nvinfer INTERFACE ${source}/include)
ferrule_link_engine(ferrule_nvinfer ferrule_shared ../../..)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(ferrule_nvinfer PRIVATE LINKER:--exclude-libs,ALL)
endif()
foreach(name IN LISTS FERRULE_TRT_COMPANIONS)
  add_library(ferrule_${name} SHARED ${FERRULE_NOTHING})
endforeach()
foreach(name nvinfer ${FERRULE_TRT_COMPANIONS})
  set_target_properties(ferrule_${name} PROPERTIES OUTPUT_NAME ${name})
  ferrule_place_in_drop_in(ferrule_${name} tensorrt/lib)
endforeach()
