// Runs the sample model in this process, with no server, and reads a digit row by row.
// usage: example-local examples/digits/models/digits.onnx examples/digits/data/held_out.npy

#include <algorithm>
#include <iostream>

#include "gruve/model/local_model.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace {

absl::Status ReadDigit(const char* model_file, const char* images_file) {
  GRUVE_ASSIGN_OR_RETURN(const gruve::LocalModel model, gruve::LocalModel::Load(model_file));
  GRUVE_ASSIGN_OR_RETURN(gruve::LocalSession session, model.OpenSession());
  GRUVE_ASSIGN_OR_RETURN(const gruve::NamedTensors images, gruve::FromFile(images_file));
  for (int row = 0; row < 8; ++row) {
    const gruve::Tensor pixels = images[0].tensor.Slice(0, 0, 1).Slice(1, row, 1);  // [1,1,8]
    GRUVE_ASSIGN_OR_RETURN(const gruve::NamedTensors outputs, session.Step({{"pixels", pixels}}));
    const auto probabilities = outputs[0].tensor.values<float>();
    std::cout << std::ranges::max_element(probabilities) - probabilities.begin() << "\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? ReadDigit(argv[1], argv[2]) : gruve::Invalid("expected MODEL and IMAGES");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
