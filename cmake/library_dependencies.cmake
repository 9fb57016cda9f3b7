# What the installed libraries link. The installed package includes this file too.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
if(NOT TARGET onnx_proto)
  # Later releases of ONNX put their targets in a namespace.
  add_library(onnx_proto ALIAS ONNX::onnx_proto)
endif()
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

# oneDNN's own CMake package asks for the OpenCL headers, which the CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
if(NOT TARGET gruve_onednn)
  add_library(gruve_onednn INTERFACE IMPORTED)
  target_include_directories(gruve_onednn INTERFACE ${DNNL_INCLUDE_DIR})
  target_link_libraries(gruve_onednn INTERFACE ${DNNL_LIBRARY} OpenMP::OpenMP_CXX)
endif()

if(GRUVE_BUILD_SERVICE)
  find_package(OpenSSL REQUIRED)
  pkg_check_modules(grpcpp REQUIRED IMPORTED_TARGET grpc++)
endif()
