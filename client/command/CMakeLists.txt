gruve_program(gruve FOLDERS .
  LINK gruve::client gruve::load gruve::describe gruve::files gruve::json gruve::model
       gruve::sound CLI11::CLI11 absl::str_format absl::synchronization)
target_compile_definitions(gruve PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
# CLI11 compiles slowly and runs once. Avoid -O0: the linker would use this file's unoptimised
# std::string everywhere.
set_source_files_properties(arguments.cc PROPERTIES COMPILE_OPTIONS -O1 SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(gruve gruve-read-hdf5)
