gruve_library(files PUBLIC gruve::proto)
