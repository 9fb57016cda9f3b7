#include "gruve/import/keras/topology.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/str_split.h"
#include "gruve/import/keras/call.h"

namespace gruve::keras {
namespace {

// A reference is [layer name, use number, output index]. Keras 2 appends the keyword arguments.
bool IsReference(const Json& json) {
  return json.is_array() && json.size() >= 3 && json[0].is_string() &&
         json[1].is_number_unsigned() && json[2].is_number_unsigned();
}

// Appends the references at any depth of `json`, in order.
void FindReferences(const Json& json, std::vector<const Json*>& found, bool in_keywords = false) {
  if (IsReference(json)) {
    found.push_back(&json);
    if (in_keywords && json.size() > 3) FindReferences(json[3], found);
  } else if (json.is_structured()) {
    for (const Json& item : json) FindReferences(item, found, in_keywords);
  }
}

std::vector<const Json*> ReferencesIn(const Json& json, bool in_keywords = false) {
  std::vector<const Json*> found;
  FindReferences(json, found, in_keywords);
  return found;
}

// Keras 3 records an input by its name if it was passed by name. Keras 2 does so for all but the
// first.
constexpr std::array kInputKeywords = {"inputs", "sequences", "query", "value", "key"};

bool TakesKeyword(const Layer& layer, const std::string& key, const char* type) {
  const std::set<std::string> known = absl::StrSplit(Piece(layer.kind->keywords), ' ');
  return known.contains(key + type);
}

// Appends the uses that `index` depends on, and then `index` itself.
void VisitDepthFirst(const Topology& topology, size_t index, std::vector<bool>& is_seen,
                     std::vector<size_t>& visited) {
  if (is_seen[index]) return;
  is_seen[index] = true;
  for (const OutputRef& source : topology.uses[index].sources) {
    VisitDepthFirst(topology, source.use, is_seen, visited);
  }
  visited.push_back(index);
}

class TopologyReader {
 public:
  TopologyReader(const Layer& model, Version version) : model_(model), version_(version) {}

  absl::StatusOr<Topology> Read() {
    for (const Layer& layer : model_.children) GRUVE_RETURN_IF_ERROR(AddUses(layer));
    FindNumberings();
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (nodes_[index] == nullptr) continue;
      LayerUse& use = topology_.uses[index];
      GRUVE_RETURN_IF_ERROR(Within(use.layer->Describe(), ReadUse(*nodes_[index], use)));
    }
    GRUVE_RETURN_IF_ERROR(Resolve(model_.Setting("input_layers"), true, topology_.inputs));
    GRUVE_RETURN_IF_ERROR(Resolve(model_.Setting("output_layers"), true, topology_.outputs));
    return std::move(topology_);
  }

 private:
  struct Numbering {
    const Layer* layer;
    size_t first_use;
    size_t use_count;
    // The use numbers that other layers refer to, and those that the model's outputs refer to.
    std::set<size_t> from_layers;
    std::set<size_t> from_ports;
    // The number that means the first use, in each of those two sets.
    size_t layer_base = 0;
    size_t port_base = 0;
  };

  absl::Status AddUses(const Layer& layer) {
    const size_t first = nodes_.size();
    if (layer.type == "InputLayer") {
      nodes_.push_back(nullptr);
    } else {
      for (const Json& node : Member(*layer.entry, "inbound_nodes")) nodes_.push_back(&node);
    }
    if (nodes_.size() > BuildContext::kMaxCalls) {
      return TooLarge("the model calls layers over ", BuildContext::kMaxCalls, " times");
    }
    topology_.uses.resize(nodes_.size(), {&layer});
    if (numberings_.emplace(layer.name, Numbering{&layer, first, nodes_.size() - first}).second) {
      return absl::OkStatus();
    }
    return Invalid("two layers are named ", Quoted(layer.name));
  }

  // Some Keras versions count the construction of a nested model as its use 0, so that real uses
  // start at 1. Every real use is referred to at least once, which shows which numbering applies.
  void FindNumberings() {
    const auto note = [&](const Json& json, std::set<size_t> Numbering::*numbers) {
      for (const Json* reference : ReferencesIn(json, true)) {
        const auto found = numberings_.find((*reference)[0].get<std::string>());
        if (found != numberings_.end())
          (found->second.*numbers).insert((*reference)[1].get<size_t>());
      }
    };
    for (const Json* node : nodes_) {
      if (node != nullptr) note(*node, &Numbering::from_layers);
    }
    note(model_.Setting("output_layers"), &Numbering::from_ports);
    for (auto& [name, numbering] : numberings_) {
      if (!numbering.layer->is_model()) continue;
      numbering.port_base = version_.major >= 3 && numbering.layer->type != "Sequential" ? 1 : 0;
      std::set<size_t> uses = numbering.from_layers;
      for (const size_t number : numbering.from_ports) uses.insert(number - numbering.port_base);
      if (!uses.contains(0) || uses.contains(numbering.use_count)) {
        numbering.layer_base = numbering.port_base = 1;
      }
    }
  }

  absl::Status Resolve(const Json& json, bool is_port, std::vector<OutputRef>& sources) const {
    for (const Json* reference : ReferencesIn(json)) {
      const auto found = numberings_.find((*reference)[0].get<std::string>());
      if (found != numberings_.end()) {
        const Numbering& numbering = found->second;
        const size_t use =
            (*reference)[1].get<size_t>() - (is_port ? numbering.port_base : numbering.layer_base);
        if (use < numbering.use_count) {
          sources.push_back({numbering.first_use + use, (*reference)[2].get<size_t>()});
          continue;
        }
      }
      return Invalid("it refers to ", Quoted(reference->dump()), ", which no layer gives");
    }
    return absl::OkStatus();
  }

  absl::Status ReadMasks(const Json& masks, LayerUse& use) const {
    const bool is_list = masks.is_array() && !IsReference(masks);
    for (const Json& mask : is_list ? masks : Json::array({masks})) {
      std::vector<OutputRef> found;
      GRUVE_RETURN_IF_ERROR(Resolve(mask, false, found));
      if (found.size() != (mask.is_null() ? 0 : 1)) return Unsupported("its mask is not a tensor");
      use.masks.push_back(found.empty() ? std::nullopt : std::optional(found[0]));
    }
    return absl::OkStatus();
  }

  absl::Status ReadUse(const Json& node, LayerUse& use) const {
    const Json& positional = node.contains("args") ? node["args"] : node;
    GRUVE_RETURN_IF_ERROR(Resolve(positional, false, use.inputs));
    if (!use.layer->is_operation) GRUVE_RETURN_IF_ERROR(RefuseConstants(positional));
    use.arguments = positional.is_array() ? positional : Json::array();
    const std::vector<const Json*> references = ReferencesIn(positional);
    const Json& keywords = !references.empty() && references[0]->size() > 3
                               ? (*references[0])[3]
                               : Member(node, "kwargs");

    use.sources = use.inputs;
    GRUVE_RETURN_IF_ERROR(Resolve(keywords, false, use.sources));
    for (const char* key : kInputKeywords) {
      GRUVE_RETURN_IF_ERROR(RefuseConstants(Member(keywords, key)));
      GRUVE_RETURN_IF_ERROR(Resolve(Member(keywords, key), false, use.inputs));
    }
    for (const auto& [key, value] : keywords.items()) {
      if (value.is_null() || std::ranges::count(kInputKeywords, key) > 0) continue;
      if (TakesKeyword(*use.layer, key, ":b") && value.is_boolean()) {
        if (value == true) use.flags.insert(key);
      } else if (TakesKeyword(*use.layer, key, ":t") && ReferencesIn(value).size() == 1) {
        std::vector<OutputRef> found;
        GRUVE_RETURN_IF_ERROR(Resolve(value, false, found));
        use.keyword_tensors.emplace(key, found[0]);
      } else if (key == "mask") {
        GRUVE_RETURN_IF_ERROR(ReadMasks(value, use));
      } else if (key == "initial_state" && !ReferencesIn(value).empty()) {
        if (use.inputs.size() == 1) GRUVE_RETURN_IF_ERROR(Resolve(value, false, use.inputs));
      } else if ((key != "training" || value != false) && (key != "dtype" || value != "bool")) {
        return Unsupported("it is called with ", Quoted(key + "=" + value.dump()),
                           ", which is unsupported");
      }
    }
    return absl::OkStatus();
  }

  const Layer& model_;
  const Version version_;
  Topology topology_;
  // For each use, its JSON; null for an input layer's.
  std::vector<const Json*> nodes_;
  std::map<std::string, Numbering> numberings_;
};

}  // namespace

absl::StatusOr<Topology> ReadTopology(const Layer& model, Version version) {
  return TopologyReader(model, version).Read();
}

std::vector<size_t> KerasRunOrder(const Topology& topology) {
  std::vector<bool> is_seen(topology.uses.size());
  std::vector<size_t> visited;
  for (const OutputRef& output : topology.outputs) {
    VisitDepthFirst(topology, output.use, is_seen, visited);
  }
  // A use's depth is its distance from the outputs. Keras runs the deepest first, and those of one
  // depth in the order in which this walk from the outputs first meets them.
  std::vector<size_t> order;
  std::vector<int> depths(topology.uses.size(), -1);
  const auto deepen = [&](size_t index, int depth) {
    if (depths[index] < 0) order.push_back(index);
    depths[index] = std::max(depths[index], depth);
  };
  std::map<const Layer*, int> layer_depths;
  for (auto index = visited.rbegin(); index != visited.rend(); ++index) {
    const LayerUse& use = topology.uses[*index];
    deepen(*index, layer_depths[use.layer]);
    const int depth = layer_depths[use.layer] = depths[*index];
    for (const OutputRef& source : use.sources) deepen(source.use, depth + 1);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return depths[index]; });
  return order;
}

absl::Status RefuseConstants(const Json& arguments) {
  // A nested model may be given `training` by position.
  if (arguments.is_null() || arguments == false || IsReference(arguments) ||
      Member(arguments, "class_name") == "__keras_tensor__") {
    return absl::OkStatus();
  }
  if (!arguments.is_structured()) {
    return Unsupported("it is called with a constant, and not only with the outputs of layers");
  }
  for (const Json& item : arguments) GRUVE_RETURN_IF_ERROR(RefuseConstants(item));
  return absl::OkStatus();
}

}  // namespace gruve::keras
