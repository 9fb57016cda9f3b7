gruve_library(api/web
  PUBLIC gruve::api_open_inference nlohmann_json::nlohmann_json
  PRIVATE gruve::files gruve::json gruve::sound)

# Each file in page/ becomes an entry of a table in page.cc.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(entries "")
foreach(file IN LISTS page_files)
  cmake_path(GET file FILENAME name)
  file(READ ${file} contents)
  string(APPEND entries "{\"${name}\", R\"page(${contents})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/page_files.inc CONTENT "@entries@" @ONLY)
target_include_directories(gruve_api_web SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
