// Measures the time that plans spend in each node.

#ifndef GRUVE_GRAPH_PROFILE_PROFILE_H_
#define GRUVE_GRAPH_PROFILE_PROFILE_H_

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gruve {

// A profile collects times while it is set in a Workspace. It is for one thread.
class Profile {
 public:
  struct Entry {
    // `op` is empty for the copies that pack the outputs.
    std::string op;
    std::string name;
    double seconds = 0;
    // How many of the graph's nodes it covers.
    int nodes = 1;
  };

  void Add(int node_id, std::string_view op, const std::string& name,
           std::chrono::duration<double> time);

  // These list the slowest first. A node that was folded, fused or became a view has no entry.
  std::vector<Entry> ByNode() const;
  std::vector<Entry> ByOperator() const;

 private:
  // The key includes the operator, since the nodes that planning adds have no id.
  std::map<std::pair<int, std::string_view>, Entry> entries_;
};

// Times some work that is no node of the model, as one entry. While it lives, `profile` is null, so
// the plans that this work runs get no entries of their own. `name` must be a literal.
class ProfiledPart {
 public:
  ProfiledPart(Profile*& profile, std::string_view name)
      : place_(profile), profile_(std::exchange(profile, nullptr)), name_(name) {
    if (profile_ != nullptr) start_ = std::chrono::steady_clock::now();
  }
  ProfiledPart(const ProfiledPart&) = delete;
  ProfiledPart& operator=(const ProfiledPart&) = delete;
  ~ProfiledPart() {
    place_ = profile_;
    if (profile_ != nullptr)
      profile_->Add(-1, name_, "", std::chrono::steady_clock::now() - start_);
  }

 private:
  Profile*& place_;
  Profile* const profile_;
  const std::string_view name_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_PROFILE_PROFILE_H_
