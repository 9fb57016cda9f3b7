#include "gruve/persistence/store_key.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "gruve/tensor/status.h"

namespace gruve {

std::string StoreKeyOf(const SessionName& name) {
  if (name.model.find_first_of("%:") == std::string_view::npos) {
    return absl::StrCat(absl::Hex(name.owner), ":", Piece(name.model), ":", Piece(name.id));
  }
  return absl::StrCat(absl::Hex(name.owner), ":",
                      absl::StrReplaceAll(Piece(name.model), {{"%", "%25"}, {":", "%3A"}}), ":",
                      Piece(name.id));
}

std::string StoreKeyPrefix(Owner owner, std::string_view model) {
  return model.empty() ? absl::StrCat(absl::Hex(owner), ":") : StoreKeyOf({owner, model});
}

void ReadStoreKey(const std::string& key, SessionSummary& summary) {
  std::vector<std::string> parts = absl::StrSplit(key, absl::MaxSplits(':', 2));
  parts.resize(3);
  if (!absl::SimpleHexAtoi(parts[0], &summary.owner)) summary.owner = 0;
  summary.model = absl::StrReplaceAll(parts[1], {{"%25", "%"}, {"%3A", ":"}});
  summary.id = parts[2];
}

}  // namespace gruve
