gruve_library(session PUBLIC gruve::record gruve::scheduler absl::flat_hash_set)
