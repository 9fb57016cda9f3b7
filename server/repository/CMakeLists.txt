gruve_library(repository
  PUBLIC gruve::proto gruve::session
  PRIVATE gruve::describe gruve::import gruve::log nlohmann_json::nlohmann_json PkgConfig::xxhash)
