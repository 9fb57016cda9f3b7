gruve_library(service PUBLIC gruve::server)
