gruve_library(recurrent PUBLIC gruve::kernels PRIVATE PkgConfig::hwy gruve_onednn)
