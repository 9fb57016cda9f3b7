gruve_program(gruve-server FOLDERS .
  LINK gruve::api_native gruve::api_open_inference gruve::api_web gruve::transport_grpc
       gruve::transport_http gruve::monitor
       gruve::log absl::cleanup CLI11::CLI11)
gruve_expose_headers(gruve-server main ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(gruve-server PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise, and runs once. At -O0 the whole program would link this file's slow
# copies of std::string's members.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O1 SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(gruve-server gruve-read-hdf5)
