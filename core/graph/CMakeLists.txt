gruve_library(graph
  FOLDERS . loop ops profile stream
  PUBLIC gruve::gru absl::flat_hash_map
  PRIVATE gruve::lstm gruve::rnn PkgConfig::hwy)
