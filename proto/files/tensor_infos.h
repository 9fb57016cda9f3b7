// Helpers that look things up in a ModelInfo, and format them for messages.

#ifndef GRUVE_FILES_TENSOR_INFOS_H_
#define GRUVE_FILES_TENSOR_INFOS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gruve/v1/gruve.pb.h"

namespace gruve {

using TensorInfos = google::protobuf::RepeatedPtrField<v1::TensorInfo>;

// These return null or nothing if no tensor is called `name`.
const v1::TensorInfo* FindInfo(const TensorInfos& infos, const std::string& name);
std::optional<int> TimeAxis(const TensorInfos& infos, const std::string& name);

// Returns the names of all tensors, or only of those that are `wanted`.
std::vector<std::string> NamesOf(const TensorInfos& infos,
                                 const std::function<bool(const v1::TensorInfo&)>& wanted = {});
// Returns text such as `"x", "h0"`.
std::string QuotedList(const std::vector<std::string>& names);

// Returns `infos` with a new first axis, which counts as time, on each tensor that is not state.
TensorInfos WithFirstAxis(TensorInfos infos, const std::string& axis_name);

// Returns "frames", "windows" or "calls".
std::string KindName(v1::SessionKind kind);

// Returns text such as "[time,batch,34]".
std::string AxesToString(const v1::TensorInfo& info);

}  // namespace gruve

#endif  // GRUVE_FILES_TENSOR_INFOS_H_
