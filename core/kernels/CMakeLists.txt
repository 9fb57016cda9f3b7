gruve_library(kernels PUBLIC gruve::tensor PRIVATE PkgConfig::hwy gruve_onednn)
