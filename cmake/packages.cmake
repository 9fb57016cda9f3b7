# `cpack` makes two Debian packages: gruve has the programs, and libgruve-dev the libraries.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The gruve maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC server for trained recurrent networks")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME gruve)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The server, and the gruve command.")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libgruve-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "pkgconf, libabsl-dev, libdnnl-dev, libhwy-dev, libzip-dev, libonnx-dev, libxxhash-dev, libgrpc++-dev, libprotobuf-dev, libssl-dev")
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The engine and the C++ client, for find_package(gruve).")
# Keras files are read by a program of that package.
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS gruve)

include(CPack)
