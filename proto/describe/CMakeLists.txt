gruve_library(describe PUBLIC gruve::proto gruve::import gruve::model)
