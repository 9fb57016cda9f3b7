# Only messages are generated. The server and the client name methods by their descriptors, which
# keeps gRPC's headers out of everything else.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(gruve_messages STATIC gruve/v1/gruve.proto grpc/health/v1/health.proto)
protobuf_generate(TARGET gruve_messages IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${generated})
set_target_properties(gruve_messages PROPERTIES UNITY_BUILD OFF)

target_include_directories(gruve_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(gruve_messages PUBLIC protobuf::libprotobuf)

# gruve_message_library(TARGET PATH) compiles PATH.proto, in this folder, into a library of its own.
function(gruve_message_library target path)
  set(messages ${generated}/${path}.pb)
  add_custom_command(OUTPUT ${messages}.cc ${messages}.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${generated} ${path}.proto
    DEPENDS ${path}.proto)
  add_library(${target} STATIC ${messages}.cc)
  target_link_libraries(${target} PUBLIC gruve_messages)
endfunction()

# These are separate libraries so that a program can link both gruve's client and Triton's, which
# also registers the package `inference`.
gruve_message_library(gruve_inference_messages inference/inference)
gruve_message_library(gruve_triton_config_messages inference/config_file)
# gRPC's own reflection service would bypass the checks on callers, so the server has its own.
gruve_message_library(gruve_reflection_messages grpc/reflection/v1alpha/reflection)

gruve_library(proto PUBLIC gruve_messages gruve::tensor)
add_subdirectory(describe)
add_subdirectory(files)
add_subdirectory(json)
