# prometheus-cpp's own HTTP server is CivetWeb too, but has no place for the probes.
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
gruve_library(monitor
  PUBLIC gruve::repository gruve::rpc
  PRIVATE prometheus-cpp::core ${CIVETWEB_LIBRARY})
target_compile_definitions(gruve_monitor PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
