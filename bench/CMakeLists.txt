gruve_program(gruve-bench-core FOLDERS core
  LINK gruve::gru gruve::lstm gruve_onednn PkgConfig::hwy absl::str_format
       nlohmann_json::nlohmann_json)
target_include_directories(gruve-bench-core PRIVATE core)

gruve_program(gruve-bench-models FOLDERS models
  LINK gruve::import absl::str_format nlohmann_json::nlohmann_json)

if(GRUVE_BUILD_SERVICE)
  gruve_program(gruve-bench-serve FOLDERS serve
    LINK gruve::client PkgConfig::grpcpp absl::synchronization Boost::headers)
  target_include_directories(gruve-bench-serve PRIVATE serve)
endif()
