gruve_library(import
  FOLDERS . keras torch
  PUBLIC gruve::audio
  PRIVATE onnx_proto $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> PkgConfig::xxhash)

# Whatever loads Keras files needs this program beside it.
gruve_program(gruve-read-hdf5 FOLDERS keras/read_hdf5 LINK gruve::import PkgConfig::hdf5)
