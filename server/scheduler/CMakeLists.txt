gruve_library(scheduler PUBLIC gruve::access gruve::graph absl::node_hash_map)
