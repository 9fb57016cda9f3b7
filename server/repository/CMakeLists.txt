gruve_library(repository
  PUBLIC gruve::proto gruve::persistence
  PRIVATE gruve::describe gruve::import gruve::log gruve_triton_config_messages
          nlohmann_json::nlohmann_json PkgConfig::xxhash)
