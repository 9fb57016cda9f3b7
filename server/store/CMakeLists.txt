gruve_library(store PUBLIC gruve::tensor
  PRIVATE absl::flat_hash_map gruve::log Boost::headers OpenSSL::SSL PkgConfig::hiredis
          PkgConfig::sqlite)
