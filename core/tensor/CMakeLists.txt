# The library includes core/io, which implements the installed header gruve/tensor/file.h.
gruve_library(tensor
  FOLDERS . ../io
  PUBLIC gruve::base absl::status absl::statusor absl::strings absl::inlined_vector absl::hash
         absl::function_ref
  PRIVATE absl::cleanup PkgConfig::hwy PkgConfig::libzip)
gruve_expose_headers(gruve_tensor io ${PROJECT_SOURCE_DIR}/core/io)
