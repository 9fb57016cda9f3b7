gruve_program(gruve FOLDERS .
  LINK gruve::client gruve::load gruve::describe CLI11::CLI11 absl::str_format absl::synchronization)
target_compile_definitions(gruve PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise, and runs once. At -O0 the linker would take its copies of std::string for
# the whole program.
set_source_files_properties(arguments.cc PROPERTIES COMPILE_OPTIONS -O1 SKIP_UNITY_BUILD_INCLUSION ON)
