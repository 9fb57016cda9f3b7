gruve_library(json PUBLIC protobuf::libprotobuf PRIVATE nlohmann_json::nlohmann_json)
