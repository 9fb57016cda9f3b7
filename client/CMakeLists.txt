gruve_library(client FOLDERS . internal
  PUBLIC gruve::proto
  PRIVATE PkgConfig::grpcpp OpenSSL::SSL Threads::Threads)

add_subdirectory(load)
add_subdirectory(command)
