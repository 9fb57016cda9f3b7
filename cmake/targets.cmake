# Every source in a listed folder belongs to its target, so a new file needs no edit here.

function(gruve_add_sources target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cc)
    target_sources(${target} PRIVATE ${sources})
    # Highway compiles these once for each instruction set, by including them again.
    list(FILTER sources INCLUDE REGEX "_simd\\.cc$")
    set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    if(GRUVE_SANITIZE MATCHES fuzzer)
      # Clang takes minutes to instrument each unrolled kernel. `./dev sanitize` covers them.
      set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
    endif()
  endforeach()
  target_compile_options(${target} PRIVATE ${GRUVE_WARNINGS})
endfunction()

# Makes the headers of `folder` visible as "gruve/NAME/...", but only to targets that link `target`.
# A dependency that points the wrong way therefore does not compile.
function(gruve_expose_headers target name folder)
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  cmake_path(GET name PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/gruve/${parent})
  file(CREATE_LINK ${folder} ${root}/gruve/${name} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${root}>)
endfunction()

# gruve_library(NAME [FOLDERS ...] [PUBLIC ...] [PRIVATE ...]) defines gruve::NAME. A name such as
# api/native defines gruve::api_native, whose headers are "gruve/api/native/...".
function(gruve_library path)
  string(REPLACE / _ name ${path})
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PUBLIC;PRIVATE")
  if(NOT arg_FOLDERS)
    set(arg_FOLDERS .)
  endif()
  add_library(gruve_${name} STATIC)
  add_library(gruve::${name} ALIAS gruve_${name})
  set_target_properties(gruve_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(gruve_${name} PUBLIC cxx_std_20)
  gruve_add_sources(gruve_${name} ${arg_FOLDERS})
  gruve_expose_headers(gruve_${name} ${path} ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(gruve_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# gruve_program(NAME [SOURCES ...] [FOLDERS ...] [LINK ...]) builds bin/NAME.
function(gruve_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;FOLDERS;LINK")
  add_executable(${name} ${arg_SOURCES})
  gruve_add_sources(${name} ${arg_FOLDERS})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
endfunction()
