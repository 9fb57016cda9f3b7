find_package(GTest REQUIRED)

set(GRUVE_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH "Where the conformance cases are")

# gruve_test(FOLDER [LIBRARY ...]) builds the tests in FOLDER as bin/FOLDER_test.
function(gruve_test folder)
  gruve_program(${folder}_test FOLDERS ${folder} LINK gruve::testing GTest::gmock_main ${ARGN})
  # Tests are slow to optimise and gain nothing from it.
  target_compile_options(${folder}_test PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES TIMEOUT 900)
endfunction()

add_subdirectory(support)

gruve_test(tensor gruve::kernels)
gruve_test(recurrent gruve::gru gruve::lstm gruve::rnn)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # oneDNN reads its cap once in a process.
  foreach(isa SSE41 AVX2)
    add_test(NAME recurrent_onednn_${isa}
             COMMAND recurrent_test --gtest_brief=1 --gtest_filter=OneDnn*)
    set_tests_properties(recurrent_onednn_${isa} PROPERTIES ENVIRONMENT DNNL_MAX_CPU_ISA=${isa})
  endforeach()
endif()
add_subdirectory(support/model)
gruve_test(graph gruve::model_testing)
gruve_test(import gruve::model_testing gruve::model gruve::import nlohmann_json::nlohmann_json onnx_proto)
gruve_program(test-child FOLDERS import/child LINK gruve::import)
add_dependencies(import_test gruve-read-hdf5 test-child)

if(GRUVE_BUILD_SERVICE)
  add_subdirectory(client/support)
  gruve_test(client gruve::client_testing gruve::load)
  gruve_test(e2e gruve::client_testing gruve::gru nlohmann_json::nlohmann_json onnx_proto)
  gruve_test(store gruve::store)
  gruve_test(session gruve::model_testing gruve::serving)
  gruve_test(server gruve::client_testing gruve::api_native gruve::api_open_inference
             gruve::transport_grpc PkgConfig::grpcpp)
  gruve_test(repository gruve::client_testing gruve::repository onnx_proto)
  gruve_test(durability gruve::client_testing gruve::persistence PkgConfig::grpcpp)
  target_sources(durability_test PRIVATE server/raw_client.cc)
  add_dependencies(durability_test gruve-server)
  add_dependencies(server_test gruve-server)
  add_dependencies(client_test gruve-server)
  gruve_test(faults gruve::client_testing gruve::api_native gruve::transport_grpc)
  add_dependencies(faults_test gruve-server)
  add_dependencies(e2e_test example-resume)
  add_dependencies(e2e_test gruve-server gruve example-infer example-stream)
endif()
add_subdirectory(fuzz)
