gruve_library(transport/grpc
  PUBLIC gruve::api_common gruve::transport_tcp
  PRIVATE gruve_reflection_messages PkgConfig::grpcpp absl::synchronization ${CMAKE_DL_LIBS})
