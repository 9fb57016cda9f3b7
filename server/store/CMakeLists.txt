gruve_library(store PUBLIC gruve::tensor PRIVATE gruve::log PkgConfig::hiredis PkgConfig::sqlite)
