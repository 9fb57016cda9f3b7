gruve_library(gru PUBLIC gruve::recurrent PRIVATE PkgConfig::hwy)
