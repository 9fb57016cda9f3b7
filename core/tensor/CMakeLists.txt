gruve_library(tensor
  PUBLIC absl::status absl::statusor absl::strings absl::inlined_vector absl::hash absl::function_ref
  PRIVATE Threads::Threads absl::cleanup PkgConfig::hwy PkgConfig::libzip)
