# Apart from gruve's own messages, so that a program can link the client library and Triton's too:
# both would otherwise register the package `inference`.
set(messages ${PROJECT_BINARY_DIR}/generated/inference/inference.pb)
add_custom_command(OUTPUT ${messages}.cc ${messages}.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/.. --cpp_out ${PROJECT_BINARY_DIR}/generated
          inference/inference.proto
  DEPENDS inference.proto)
add_library(gruve_inference_messages STATIC ${messages}.cc)
target_link_libraries(gruve_inference_messages PUBLIC gruve_messages)
