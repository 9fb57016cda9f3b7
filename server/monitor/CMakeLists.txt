# prometheus-cpp's own HTTP server has no place for the probes and, as Debian builds it, no IPv6.
pkg_check_modules(libevent REQUIRED IMPORTED_TARGET libevent)
gruve_library(monitor
  PUBLIC gruve::repository gruve::serving gruve::transport_tcp
  PRIVATE prometheus-cpp::core PkgConfig::libevent)
target_compile_definitions(gruve_monitor PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
