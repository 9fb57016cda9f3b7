include(${CMAKE_CURRENT_LIST_DIR}/library_dependencies.cmake)

find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(hdf5 REQUIRED IMPORTED_TARGET hdf5)

if(GRUVE_BUILD_SERVICE)
  find_package(CLI11 REQUIRED)
  find_package(prometheus-cpp REQUIRED)
  pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
  pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
  pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
endif()

# Kernels are built for AVX2, AVX-512, NEON and plain C++; the other targets gain little for their
# compile time. An FMA appears only where the code asks for one, so that copies round alike.
target_compile_options(PkgConfig::hwy INTERFACE -ffp-contract=off
  "-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # This pass hoists loads until the matrix kernel's sums no longer fit the registers.
  target_compile_options(PkgConfig::hwy INTERFACE -fno-schedule-insns)
endif()
