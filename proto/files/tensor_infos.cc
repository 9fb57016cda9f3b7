#include "gruve/files/tensor_infos.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/status.h"

namespace gruve {

const v1::TensorInfo* FindInfo(const TensorInfos& infos, const std::string& name) {
  for (const v1::TensorInfo& info : infos) {
    if (info.name() == name) return &info;
  }
  return nullptr;
}

std::optional<int> TimeAxis(const TensorInfos& infos, const std::string& name) {
  const v1::TensorInfo* info = FindInfo(infos, name);
  if (info == nullptr || !info->has_time_axis()) return std::nullopt;
  return info->time_axis();
}

std::vector<std::string> NamesOf(const TensorInfos& infos,
                                 const std::function<bool(const v1::TensorInfo&)>& wanted) {
  std::vector<std::string> names;
  for (const v1::TensorInfo& info : infos) {
    if (!wanted || wanted(info)) names.push_back(info.name());
  }
  return names;
}

std::string QuotedList(const std::vector<std::string>& names) {
  return absl::StrJoin(names, ", ",
                       [](std::string* list, const std::string& name) { *list += Quoted(name); });
}

TensorInfos WithFirstAxis(TensorInfos infos, const std::string& axis_name) {
  for (v1::TensorInfo& info : infos) {
    if (info.is_state()) continue;
    v1::Axis& axis = *info.add_axes();
    axis.set_size(-1);
    axis.set_name(axis_name);
    auto& axes = *info.mutable_axes();
    std::rotate(axes.pointer_begin(), axes.pointer_end() - 1, axes.pointer_end());
    info.set_time_axis(0);
  }
  return infos;
}

std::string KindName(v1::SessionKind kind) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::SessionKind_Name(kind), "SESSION_KIND_"));
}

std::string AxesToString(const v1::TensorInfo& info) {
  if (info.unknown_rank()) return "[...]";
  const auto append = [](std::string* text, const v1::Axis& axis) {
    *text += axis.size() >= 0      ? std::to_string(axis.size())
             : axis.name().empty() ? "?"
                                   : axis.name();
  };
  return "[" + absl::StrJoin(info.axes(), ",", append) + "]";
}

}  // namespace gruve
