gruve_library(scheduler PUBLIC gruve::graph)
