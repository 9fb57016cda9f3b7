# Compiler and linker settings. Nothing here may tie a binary to the build machine's CPU, or relax
# floating point: kernels choose their instruction set at run time.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The libraries also go into shared objects, such as the Python module. Nothing replaces their
# functions at load time, so the compiler may inline them as it does in a program.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition)

find_program(GRUVE_CCACHE ccache)
if(GRUVE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${GRUVE_CCACHE})
endif()

# GCC 12 reports false overlaps and overflows inside std::string and absl::InlinedVector.
set(GRUVE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>
    $<$<BOOL:${GRUVE_WERROR}>:-Werror>)

if(GRUVE_SANITIZE)
  add_compile_options(-fsanitize=${GRUVE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${GRUVE_SANITIZE})
endif()
