if(NOT GRUVE_BUILD_SERVICE)
  return()
endif()

set(libraries gruve::import gruve::api_native gruve::api_open_inference gruve::transport_grpc
    gruve::testing nlohmann_json::nlohmann_json onnx_proto)
if(GRUVE_SANITIZE MATCHES fuzzer-no-link)
  gruve_program(gruve-fuzz FOLDERS . service LINK ${libraries})
  target_link_options(gruve-fuzz PRIVATE -fsanitize=fuzzer)
  # Coverage of the mutators would only mislead the search.
  target_compile_options(gruve-fuzz PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
else()
  # Without libFuzzer there is no main, but the sources must still compile.
  add_library(gruve-fuzz OBJECT)
  gruve_add_sources(gruve-fuzz . service)
  target_link_libraries(gruve-fuzz PRIVATE ${libraries})
  target_compile_options(gruve-fuzz PRIVATE -O0)
endif()
