gruve_library(rnn PUBLIC gruve::recurrent PRIVATE PkgConfig::hwy)
