gruve_library(repository
  PUBLIC gruve::import gruve::proto gruve::persistence
  PRIVATE gruve::describe gruve::log gruve_triton_config_messages
          nlohmann_json::nlohmann_json)
