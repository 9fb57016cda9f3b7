gruve_library(sound PUBLIC gruve::audio PRIVATE absl::str_format PkgConfig::sndfile)
