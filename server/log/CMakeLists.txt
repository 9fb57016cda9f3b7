gruve_library(log PRIVATE gruve::tensor absl::time nlohmann_json::nlohmann_json)
