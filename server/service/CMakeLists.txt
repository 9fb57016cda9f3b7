gruve_library(service PUBLIC gruve::server PRIVATE gruve::open_inference)
