gruve_library(audio PUBLIC gruve::graph PRIVATE PkgConfig::hwy)
