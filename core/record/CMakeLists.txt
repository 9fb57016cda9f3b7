gruve_library(record PUBLIC gruve::graph PRIVATE PkgConfig::xxhash)
