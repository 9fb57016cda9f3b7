# Every installed header is promised to later releases, so they are listed by name.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

function(gruve_install_library name folder)
  install(TARGETS gruve_${name} EXPORT gruve ARCHIVE COMPONENT development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  list(TRANSFORM ARGN PREPEND ${folder}/)
  list(TRANSFORM ARGN APPEND .h)
  install(FILES ${ARGN} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gruve/${name} COMPONENT development)
endfunction()

# The installed libraries link these, whose headers are private.
install(TARGETS gruve_base gruve_kernels gruve_recurrent gruve_lstm gruve_rnn gruve_graph gruve_audio
                gruve_import gruve_record
        EXPORT gruve ARCHIVE COMPONENT development)
gruve_install_library(tensor core/tensor
  activation copy data_type dims elementwise file make precision scratch status tensor thread_team)
gruve_install_library(gru core/gru cell engine fused_config)
gruve_install_library(model core/model local_model)
install(TARGETS gruve-read-hdf5 RUNTIME COMPONENT programs)

if(GRUVE_BUILD_SERVICE)
  gruve_install_library(client client client options session step_stream)
  gruve_install_library(proto proto convert)
  install(TARGETS gruve_messages EXPORT gruve ARCHIVE COMPONENT development)
  install(FILES ${PROJECT_BINARY_DIR}/generated/gruve/v1/gruve.pb.h proto/gruve/v1/gruve.proto
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gruve/v1 COMPONENT development)

  install(TARGETS gruve-server gruve RUNTIME COMPONENT programs)
  install(FILES README.md CHANGELOG.md TYPE DOC COMPONENT programs)
  install(DIRECTORY docs TYPE DOC COMPONENT programs)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gruve)
install(EXPORT gruve NAMESPACE gruve:: FILE gruve-targets.cmake DESTINATION ${package_folder}
        COMPONENT development)
configure_file(cmake/gruve-config.cmake.in gruve-config.cmake @ONLY)
write_basic_package_version_file(gruve-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gruve-config.cmake
              ${PROJECT_BINARY_DIR}/gruve-config-version.cmake cmake/library_dependencies.cmake
        DESTINATION ${package_folder} COMPONENT development)
