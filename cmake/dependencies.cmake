include(${CMAKE_CURRENT_LIST_DIR}/library_dependencies.cmake)

find_package(nlohmann_json REQUIRED)
pkg_check_modules(hdf5 REQUIRED IMPORTED_TARGET hdf5)

# The shared HDF5 brings in curl and 27 more libraries for reading from S3, which every package would need.
# Before 1.12, nothing else in the archive refers to that code.
find_library(HDF5_ARCHIVE libhdf5.a PATHS ${hdf5_LIBRARY_DIRS} NO_DEFAULT_PATH)
find_library(SZIP_LIBRARY sz)
if(HDF5_ARCHIVE AND SZIP_LIBRARY AND hdf5_VERSION VERSION_LESS 1.12)
  set_target_properties(PkgConfig::hdf5 PROPERTIES
    INTERFACE_LINK_LIBRARIES "${HDF5_ARCHIVE};${SZIP_LIBRARY};z;${CMAKE_DL_LIBS}")
endif()

if(GRUVE_BUILD_SERVICE)
  find_package(Boost 1.74 REQUIRED CONFIG)
  find_package(CLI11 REQUIRED)
  find_package(prometheus-cpp REQUIRED)
  pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
  pkg_check_modules(sndfile REQUIRED IMPORTED_TARGET sndfile)
  pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
endif()

# Kernels are built for AVX2, AVX-512, NEON and plain C++; the other targets gain little for their
# compile time. An FMA appears only where the code asks for one, so that copies round alike.
set(left_out "HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
if(GRUVE_SANITIZE AND EXISTS /proc/cpuinfo)
  # Instrumenting is slow, and such a build runs only where it is made.
  file(STRINGS /proc/cpuinfo avx512 REGEX avx512f LIMIT_COUNT 1)
  if(NOT avx512)
    string(APPEND left_out "|HWY_AVX3|HWY_AVX3_DL")
  endif()
endif()
target_compile_options(PkgConfig::hwy INTERFACE -ffp-contract=off
  "-DHWY_DISABLED_TARGETS=(${left_out})")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # This pass hoists loads until the matrix kernel's sums no longer fit the registers.
  target_compile_options(PkgConfig::hwy INTERFACE -fno-schedule-insns)
endif()
