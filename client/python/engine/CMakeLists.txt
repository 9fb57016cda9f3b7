# The module behind gruve.load, and the contents of the wheel. The root pyproject.toml builds it.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_engine NB_DOMAIN gruve NB_SUPPRESS_WARNINGS)
gruve_add_sources(_engine .)
target_link_libraries(_engine PRIVATE gruve::describe gruve::record)
gruve_expose_headers(_engine python ${CMAKE_CURRENT_SOURCE_DIR})
# Its own copies of gruve's code must not be mixed with those of any other module.
target_link_options(_engine PRIVATE LINKER:--exclude-libs,ALL)
# It looks for gruve-read-hdf5 in its own folder.
set_target_properties(_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

set(descriptor ${CMAKE_CURRENT_BINARY_DIR}/gruve.binpb)
set(source ${PROJECT_SOURCE_DIR}/proto/gruve/v1/gruve.proto)
add_custom_command(OUTPUT ${descriptor} DEPENDS ${source}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto -o ${descriptor} ${source})
add_custom_target(wheel_contents DEPENDS ${descriptor})
add_dependencies(wheel_contents _engine gruve gruve-server gruve-read-hdf5)

install(TARGETS _engine gruve-read-hdf5 DESTINATION gruve COMPONENT wheel)
install(FILES ${descriptor} DESTINATION gruve COMPONENT wheel)
install(TARGETS gruve gruve-server gruve-read-hdf5 DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
