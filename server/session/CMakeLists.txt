gruve_library(session PUBLIC gruve::graph gruve::store absl::flat_hash_set Threads::Threads
  PRIVATE gruve::log PkgConfig::xxhash)
