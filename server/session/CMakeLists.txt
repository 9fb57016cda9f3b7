gruve_library(session PUBLIC gruve::scheduler absl::flat_hash_set)
