gruve_library(client FOLDERS . internal
  PUBLIC gruve::proto
  PRIVATE absl::cleanup PkgConfig::grpcpp OpenSSL::Crypto Threads::Threads)

add_subdirectory(load)
add_subdirectory(command)
