#include "gruve/import/unread_formats.h"

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "gruve/tensor/status.h"

namespace gruve {

const UnreadFormat kTorchScriptFormat = {
    ".torchscript .jit .ptl", "a TorchScript archive",
    "export the original model with torch.onnx.export, or use the PyTorch that wrote it to save "
    "its weights alone, and put that file in its place: "
    R"(torch.save(torch.jit.load(FILE, map_location="cpu").state_dict(), "weights.pt"))"};

const UnreadFormat kTorchExportFormat = {
    ".pt2", "a torch.export archive",
    R"(convert it with torch.onnx.export(torch.export.load(FILE), f="model.onnx"))"};

// Other pickles in a folder of models, such as scaler.pkl, are not models.
const UnreadFormat kPickleFormat = {
    "model.pkl model.pickle model.joblib", "a Python pickle",
    "if you trust it, load it in Python, and save the model with "
    R"(torch.save(model.state_dict(), "model.pt") or Keras's model.save("model.keras"))"};

namespace {

constexpr std::string_view kExportOriginal = "export the model that it was made from to ONNX";

// The first that matches a name is taken.
const UnreadFormat kUnreadFormats[] = {
    kTorchScriptFormat,
    kTorchExportFormat,
    kPickleFormat,
    {"saved_model.pb saved_model.pbtxt .savedmodel", "a TensorFlow SavedModel",
     "convert its folder with `python -m tf2onnx.convert --saved-model FOLDER --output "
     R"(model.onnx`, or save the Keras model with model.save("model.keras"))"},
    {".pb .graphdef", "a TensorFlow graph",
     "convert it with `python -m tf2onnx.convert --graphdef FILE --inputs NAME:0 --outputs NAME:0 "
     "--output model.onnx`"},
    {".tflite", "a TensorFlow Lite model",
     "serve the Keras model that it was made from, or convert it with `python -m tf2onnx.convert "
     "--tflite FILE --output model.onnx`"},
    {"pytorch_model.bin .pth.tar .pt.tar",
     "a PyTorch checkpoint with an extension other than .pt, .pth or .ckpt",
     "rename it to model.pt"},
    {".ort", "an ONNX Runtime model", "serve the .onnx file that it was made from"},
    {".pte", "an ExecuTorch program", kExportOriginal},
    {".mlmodel .mlpackage", "a Core ML model", kExportOriginal},
    {".plan .engine .trt", "a TensorRT engine", kExportOriginal},
    {"model.xml", "an OpenVINO model", kExportOriginal},
    {".gguf", "a GGUF model", kExportOriginal},
    {".mar", "a TorchServe archive", kExportOriginal},
    {".nemo", "a NeMo archive", R"(load it in NeMo, and call model.export("model.onnx"))"},
    {".pdmodel", "a PaddlePaddle model", "convert it to ONNX with paddle2onnx"},
};

}  // namespace

const UnreadFormat* FindUnreadFormat(const std::filesystem::path& file) {
  const std::string name = file.filename().string();
  for (const UnreadFormat& format : kUnreadFormats) {
    for (const absl::string_view ending : absl::StrSplit(Piece(format.endings), ' ')) {
      if (absl::EndsWithIgnoreCase(name, ending)) return &format;
    }
  }
  return nullptr;
}

absl::Status RefuseFormat(const UnreadFormat& format, std::string_view file_name) {
  return Unsupported("it is ", Piece(format.description), ", which gruve does not read; ",
                     absl::StrReplaceAll(Piece(format.conversion), {{"FILE", Quoted(file_name)}}));
}

}  // namespace gruve
