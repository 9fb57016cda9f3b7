gruve_library(model PUBLIC gruve::tensor PRIVATE gruve::import gruve::record)
