# A project outside gruve. Given GRUVE_GIT_URL it fetches gruve, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(GRUVE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(gruve GIT_REPOSITORY ${GRUVE_GIT_URL} GIT_TAG ${GRUVE_GIT_TAG})
  FetchContent_MakeAvailable(gruve)
else()
  find_package(gruve 0.1 REQUIRED COMPONENTS model gru client)
  add_executable(local local.cc)
  target_link_libraries(local PRIVATE gruve::model)
  add_executable(embed embed.cc every_header.cc)
  target_link_libraries(embed PRIVATE gruve::gru gruve::client)
endif()

add_executable(infer infer.cc)
target_link_libraries(infer PRIVATE gruve::client)
