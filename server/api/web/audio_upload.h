// Runs an uploaded sound file piece by piece, through a temporary session for each channel.

#ifndef GRUVE_API_WEB_AUDIO_UPLOAD_H_
#define GRUVE_API_WEB_AUDIO_UPLOAD_H_

#include "gruve/api/common/handlers.h"
#include "gruve/api/common/web_call.h"

namespace gruve::web {

inline constexpr char kCsvType[] = "text/csv; charset=utf-8";
// The header that says how many cells at the start of each row of CSV give its time.
inline constexpr char kTimeColumnsHeader[] = "Gruve-Time-Columns";

// Always answers the call.
void StartAudioUpload(const LoadedModel& model, WebCall& call, SessionStorage storage,
                      Worker& worker);

}  // namespace gruve::web

#endif  // GRUVE_API_WEB_AUDIO_UPLOAD_H_
