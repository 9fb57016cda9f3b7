function(gruve_inference_proto target name)
  set(messages ${PROJECT_BINARY_DIR}/generated/inference/${name}.pb)
  add_custom_command(OUTPUT ${messages}.cc ${messages}.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/.. --cpp_out ${PROJECT_BINARY_DIR}/generated
            inference/${name}.proto
    DEPENDS ${name}.proto)
  add_library(${target} STATIC ${messages}.cc)
  target_link_libraries(${target} PUBLIC gruve_messages)
endfunction()

# These are separate libraries so that a program can link both gruve's client and Triton's, which
# also registers the package `inference`.
gruve_inference_proto(gruve_inference_messages inference)
gruve_inference_proto(gruve_triton_config_messages config_file)
