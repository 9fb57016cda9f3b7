gruve_library(gru PUBLIC gruve::kernels PRIVATE PkgConfig::hwy gruve_onednn)
