cmake_minimum_required(VERSION 3.16)
project(detect CXX)

# Set CMAKE_PREFIX_PATH to where ONNX Runtime is. Its packages put the headers in different folders.
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime)

add_executable(detect detect.cc)
target_compile_features(detect PRIVATE cxx_std_17)
target_include_directories(detect SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
# conda-forge's build needs the newer C++ runtime that lies beside it.
get_filename_component(ONNXRUNTIME_FOLDER ${ONNXRUNTIME_LIBRARY} DIRECTORY)
target_link_directories(detect PRIVATE ${ONNXRUNTIME_FOLDER})
target_link_libraries(detect PRIVATE ${ONNXRUNTIME_LIBRARY})
