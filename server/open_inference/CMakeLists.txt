gruve_library(open_inference PUBLIC gruve::server gruve_inference_messages)
set_source_files_properties(methods.cc PROPERTIES
  COMPILE_DEFINITIONS GRUVE_VERSION="${PROJECT_VERSION}")
