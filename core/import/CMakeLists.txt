gruve_library(import
  FOLDERS . keras torch
  PUBLIC gruve::audio
  PRIVATE PkgConfig::hdf5 onnx_proto nlohmann_json::nlohmann_json)
