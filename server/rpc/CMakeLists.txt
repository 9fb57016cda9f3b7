# Nothing names a symbol of the reflection library: it registers itself when it is loaded.
gruve_library(rpc
  PUBLIC gruve::access gruve::session protobuf::libprotobuf
  PRIVATE gruve::proto PkgConfig::grpcpp absl::synchronization
          -Wl,--push-state,--no-as-needed ${GRPC_REFLECTION_LIBRARY} -Wl,--pop-state)
