gruve_library(api/native PUBLIC gruve::api_common PRIVATE gruve::describe)
