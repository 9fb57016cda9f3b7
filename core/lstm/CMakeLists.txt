gruve_library(lstm PUBLIC gruve::recurrent PRIVATE PkgConfig::hwy)
