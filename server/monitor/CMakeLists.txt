# prometheus-cpp's own HTTP server has no place for the probes and, as Debian builds it, no IPv6.
gruve_library(monitor
  PUBLIC gruve::repository gruve::serving gruve::transport_http
  PRIVATE prometheus-cpp::core)
target_compile_definitions(gruve_monitor PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
