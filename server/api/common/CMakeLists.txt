gruve_library(api/common PUBLIC gruve::repository gruve::serving PRIVATE gruve::json)
