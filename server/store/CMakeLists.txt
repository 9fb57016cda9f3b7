gruve_library(store PUBLIC gruve::tensor
  PRIVATE absl::flat_hash_map gruve::log PkgConfig::hiredis PkgConfig::sqlite)
