// The last samples of a stream, which a session keeps for its next step.

#ifndef GRUVE_AUDIO_HISTORY_H_
#define GRUVE_AUDIO_HISTORY_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace gruve {

// Returns `history`, then `samples`, and then `zeros` zeros. Replaces `history` with the samples
// that come just before those zeros.
inline std::vector<float> ExtendHistory(std::span<float> history, std::span<const float> samples,
                                        int64_t zeros) {
  std::vector<float> joined;
  joined.reserve(history.size() + samples.size() + zeros);
  joined.insert(joined.end(), history.begin(), history.end());
  joined.insert(joined.end(), samples.begin(), samples.end());
  std::ranges::copy(std::span(joined).last(history.size()), history.begin());
  joined.resize(joined.size() + zeros);
  return joined;
}

}  // namespace gruve

#endif  // GRUVE_AUDIO_HISTORY_H_
