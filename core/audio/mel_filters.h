// The triangular filters that sum a spectrum's bins into mel bands.

#ifndef GRUVE_AUDIO_MEL_FILTERS_H_
#define GRUVE_AUDIO_MEL_FILTERS_H_

#include "gruve/audio/settings.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Returns [bins,bands]. `settings` must have the number of bands.
absl::StatusOr<Tensor> MelFilters(const AudioSettings& settings);

}  // namespace gruve

#endif  // GRUVE_AUDIO_MEL_FILTERS_H_
