gruve_library(serving PUBLIC gruve::access gruve::persistence)
