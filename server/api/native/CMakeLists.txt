gruve_library(api/native PUBLIC gruve::api_common PRIVATE gruve::describe)
target_compile_definitions(gruve_api_native PRIVATE GRUVE_VERSION="${PROJECT_VERSION}")
