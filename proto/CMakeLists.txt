# Only messages are generated. The server and the client name methods by their descriptors, which
# keeps gRPC's headers out of everything else.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(gruve_messages STATIC gruve/v1/gruve.proto)
protobuf_generate(TARGET gruve_messages IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${generated})

find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)
set(health ${generated}/grpc/health/v1/health.pb)
add_custom_command(OUTPUT ${health}.cc ${health}.h
  COMMAND protobuf::protoc -I ${GRPC_PROTO_DIR} --cpp_out ${generated} grpc/health/v1/health.proto)
target_sources(gruve_messages PRIVATE ${health}.cc)
set_target_properties(gruve_messages PROPERTIES UNITY_BUILD OFF)

target_include_directories(gruve_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(gruve_messages PUBLIC protobuf::libprotobuf)

gruve_library(proto PUBLIC gruve_messages gruve::tensor)
add_subdirectory(describe)
add_subdirectory(files)
add_subdirectory(inference)
add_subdirectory(json)
