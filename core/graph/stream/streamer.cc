#include "gruve/graph/stream/streamer.h"

#include "gruve/tensor/make.h"

namespace gruve {

absl::StatusOr<StreamState> Streamer::RestartState(std::span<const NamedTensor> given,
                                                   const std::byte* old) const {
  NamedTensors pieces(given.begin(), given.end());
  if (old != nullptr && SampleRateOf(old) != 0 && FindTensor(given, kSampleRateName) == nullptr) {
    GRUVE_ASSIGN_OR_RETURN(Tensor rate, CreateInts({}, {SampleRateOf(old)}));
    pieces.push_back({kSampleRateName, std::move(rate)});
  }
  if (pieces.empty()) return StreamState{default_format()};
  return BuildState(pieces);
}

}  // namespace gruve
