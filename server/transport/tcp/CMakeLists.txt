gruve_library(transport/tcp PUBLIC gruve::access)
