#include "gruve/import/onnx_order.h"

#include <functional>
#include <map>
#include <queue>
#include <set>
#include <string_view>
#include <vector>

#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// Returns the nodes in topological order. Of those that are ready, the lowest index goes first.
// `readers` lists the nodes that read each node, and `waits` holds each node's in-degree.
std::vector<int> TopologicalOrder(const std::vector<std::vector<int>>& readers,
                                  std::vector<int> waits) {
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int node = 0; node < std::ssize(waits); ++node) {
    if (waits[node] == 0) ready.push(node);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  for (int node = 0; node < std::ssize(waits); ++node) {
    if (waits[node] > 0) order.push_back(node);
  }
  return order;
}

// Returns the names that `graph` takes from the graphs around it. They point into `graph`.
// NOLINTNEXTLINE(misc-no-recursion): the protobuf parser and InlineFunctions limit the depth.
std::set<std::string_view> SortAndFindCaptured(onnx::GraphProto& graph) {
  constexpr int kNoNode = -1;
  std::map<std::string_view, int> producers;
  for (const auto& input : graph.input()) producers.emplace(input.name(), kNoNode);
  for (const auto& tensor : graph.initializer()) producers.emplace(tensor.name(), kNoNode);
  producers.emplace("", kNoNode);
  const std::vector<onnx::NodeProto*> nodes(graph.mutable_node()->pointer_begin(),
                                            graph.mutable_node()->pointer_end());
  for (int index = 0; index < std::ssize(nodes); ++index) {
    for (const std::string& name : nodes[index]->output()) producers.emplace(name, index);
  }

  std::set<std::string_view> captured;
  std::vector<std::vector<int>> readers(nodes.size());
  std::vector<int> waits(nodes.size());
  for (int index = 0; index < std::ssize(nodes); ++index) {
    std::set<std::string_view> reads(nodes[index]->input().begin(), nodes[index]->input().end());
    for (onnx::AttributeProto& attribute : *nodes[index]->mutable_attribute()) {
      if (attribute.has_g()) reads.merge(SortAndFindCaptured(*attribute.mutable_g()));
    }
    for (const std::string_view name : reads) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) {
        captured.insert(name);
      } else if (producer->second != kNoNode) {
        readers[producer->second].push_back(index);
        ++waits[index];
      }
    }
  }
  for (const auto& output : graph.output()) {
    if (!producers.contains(output.name())) captured.insert(output.name());
  }
  auto place = graph.mutable_node()->pointer_begin();
  for (const int index : TopologicalOrder(readers, std::move(waits))) *place++ = nodes[index];
  return captured;
}

}  // namespace

void SortNodes(onnx::GraphProto& graph) { SortAndFindCaptured(graph); }

}  // namespace gruve
