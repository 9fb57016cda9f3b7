gruve_library(persistence PUBLIC gruve::session gruve::store PRIVATE gruve::log)
