set(folders .)
set(libraries gruve::import gruve::testing nlohmann_json::nlohmann_json onnx_proto)
# The readers can be fuzzed without the service, which takes most of the time to build.
if(GRUVE_BUILD_SERVICE)
  list(APPEND folders service)
  list(APPEND libraries gruve::api_native gruve::api_web gruve::sound gruve::transport_grpc)
endif()

if(GRUVE_SANITIZE MATCHES fuzzer-no-link)
  gruve_program(gruve-fuzz FOLDERS ${folders} LINK ${libraries})
  add_dependencies(gruve-fuzz gruve-read-hdf5)
  target_link_options(gruve-fuzz PRIVATE -fsanitize=fuzzer)
  # Coverage of the mutators would only mislead the search.
  target_compile_options(gruve-fuzz PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
else()
  # Without libFuzzer there is no main, but the sources must still compile.
  add_library(gruve-fuzz OBJECT)
  gruve_add_sources(gruve-fuzz ${folders})
  target_link_libraries(gruve-fuzz PRIVATE ${libraries})
  target_compile_options(gruve-fuzz PRIVATE -O0)
endif()
target_compile_definitions(gruve-fuzz PRIVATE GRUVE_FUZZ_SERVICE=$<BOOL:${GRUVE_BUILD_SERVICE}>)
