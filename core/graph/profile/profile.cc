#include "gruve/graph/profile/profile.h"

#include <algorithm>
#include <functional>

namespace gruve {

void Profile::Add(int node_id, std::string_view op, const std::string& name,
                  std::chrono::duration<double> time) {
  const auto [place, is_new] = entries_.try_emplace({node_id, op});
  if (is_new) place->second = {std::string(op), name};
  place->second.seconds += time.count();
}

std::vector<Profile::Entry> Profile::ByNode() const {
  std::vector<Entry> nodes;
  nodes.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) nodes.push_back(entry);
  std::ranges::stable_sort(nodes, std::greater(), &Entry::seconds);
  return nodes;
}

std::vector<Profile::Entry> Profile::ByOperator() const {
  std::vector<Entry> operators;
  for (const auto& [key, entry] : entries_) {
    auto total = std::ranges::find(operators, entry.op, &Entry::op);
    if (total == operators.end()) total = operators.insert(total, {.op = entry.op, .nodes = 0});
    total->seconds += entry.seconds;
    ++total->nodes;
  }
  std::ranges::stable_sort(operators, std::greater(), &Entry::seconds);
  return operators;
}

}  // namespace gruve
