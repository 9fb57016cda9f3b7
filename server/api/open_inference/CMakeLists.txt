gruve_library(api/open_inference PUBLIC gruve::api_common gruve_inference_messages)
target_compile_definitions(gruve_api_open_inference PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
