gruve_library(base PUBLIC absl::core_headers Threads::Threads PRIVATE absl::strings)
