# gRPC's own reflection service would bypass the checks on callers, so only its messages are used.
set(reflection ${PROJECT_BINARY_DIR}/generated/grpc/reflection/v1alpha/reflection.pb)
add_custom_command(OUTPUT ${reflection}.cc ${reflection}.h
  COMMAND protobuf::protoc -I ${GRPC_PROTO_DIR} --cpp_out ${PROJECT_BINARY_DIR}/generated
          grpc/reflection/v1alpha/reflection.proto)
add_library(gruve_reflection_messages STATIC ${reflection}.cc)
target_link_libraries(gruve_reflection_messages PUBLIC gruve_messages)

gruve_library(transport/grpc
  PUBLIC gruve::api_common gruve::transport_tcp
  PRIVATE gruve_reflection_messages PkgConfig::grpcpp absl::synchronization ${CMAKE_DL_LIBS})
