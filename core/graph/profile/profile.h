// Measures the time that plans spend in each node.

#ifndef GRUVE_GRAPH_PROFILE_PROFILE_H_
#define GRUVE_GRAPH_PROFILE_PROFILE_H_

#include <chrono>
#include <map>
#include <string>
#include <string_view>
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

}  // namespace gruve

#endif  // GRUVE_GRAPH_PROFILE_PROFILE_H_
