// Finds each layer's weights in the HDF5 data. Neither format lists them in the model's JSON.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "gruve/import/keras/layer.h"

namespace gruve::keras {
namespace {

absl::StatusOr<Tensor> WeightAt(const Hdf5Contents& file, const std::string& path) {
  const auto found = file.datasets.find(path);
  if (found == file.datasets.end()) return Invalid("its weight ", Quoted(path), " is missing");
  if (!found->second.IsDefined()) {
    return Unsupported("its weight ", Quoted(path),
                       " is not bfloat16, float16, float32 or float64");
  }
  return found->second;
}

bool HasGroup(const Hdf5Contents& file, const std::string& path) {
  const auto next = file.datasets.lower_bound(path + "/");
  return next != file.datasets.end() && next->first.starts_with(path + "/");
}

// Converts a class name as Keras does: "Conv1D" gives "conv1d", and "PReLU" gives "p_re_lu".
std::string SnakeCase(const std::string& name) {
  std::string snake;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && absl::ascii_isupper(name[i]) &&
        (absl::ascii_islower(name[i - 1]) || absl::ascii_islower(name[i + 1]))) {
      snake += '_';
    }
    snake += absl::ascii_tolower(name[i]);
  }
  return snake;
}

class ArchiveWeights {
 public:
  ArchiveWeights(const Hdf5Contents& file, Version version) : file_(file), version_(version) {}

  absl::Status Assign(Layer& layer, const std::string& path) {
    GRUVE_RETURN_IF_ERROR(Within(layer.Describe(), AssignOwn(layer, path)));
    if (layer.is_model()) return AssignModel(layer, path);
    if (layer.type == "StackedRNNCells") return AssignList(layer.children, path + "/cells", false);
    for (Layer& child : layer.children) {
      GRUVE_RETURN_IF_ERROR(Assign(child, absl::StrCat(path, "/", child.role)));
    }
    return absl::OkStatus();
  }

 private:
  // Returns the groups that hold equal shares of the layer's weights. Some layers keep theirs in
  // inner layers, which the model's JSON does not show.
  std::vector<std::string> WeightGroups(const Layer& layer, const std::string& path) const {
    const std::string& type = layer.type;
    if (type == "GRU" || type == "LSTM" || type == "SimpleRNN") return {path + "/cell"};
    if (type != "MultiHeadAttention") return {path};
    std::vector<std::string> groups;
    for (const std::string part : {"query", "key", "gate", "value", "output"}) {
      if (part == "gate" && !layer.Bool("use_gate", false)) continue;
      // Keras saves a projection under the name of its public property, if it has one.
      const std::string group = absl::StrCat(path, "/", part, "_dense");
      groups.push_back(HasGroup(file_, group) ? group : absl::StrCat(path, "/_", part, "_dense"));
    }
    return groups;
  }

  absl::Status AssignOwn(Layer& layer, const std::string& path) {
    const auto [trainable, fixed] = layer.CountWeights();
    const std::vector<std::string> groups = WeightGroups(layer, path);
    const size_t share = (trainable + fixed) / groups.size();
    for (const std::string& group : groups) {
      for (size_t index = 0; index < share; ++index) {
        GRUVE_ASSIGN_OR_RETURN(layer.weights.emplace_back(),
                               WeightAt(file_, absl::StrCat(group, "/vars/", index)));
      }
      if (file_.datasets.contains(absl::StrCat(group, "/vars/", share))) {
        return Invalid("it has more than the ", trainable + fixed,
                       " weights its settings call for");
      }
    }
    return absl::OkStatus();
  }

  absl::Status AssignModel(Layer& model, const std::string& path) {
    // Keras 2.13 saves through a list that holds each layer with weights twice.
    const std::string doubled = path + "/_layer_checkpoint_dependencies";
    const bool is_doubled = HasGroup(file_, doubled);
    return AssignList(model.children, is_doubled ? doubled : path + "/layers", is_doubled);
  }

  absl::Status AssignList(std::vector<Layer>& layers, const std::string& path, bool is_doubled) {
    std::map<std::string, int> counts;
    for (Layer& layer : layers) {
      int& count = counts[layer.type];
      std::string own = absl::StrCat(path, "/", SnakeCase(layer.type), count > 0 ? "_" : "");
      if (count > 0) absl::StrAppend(&own, count);
      // A layer that several models share is saved with the first.
      const Json& id = Member(*layer.entry, "shared_object_id");
      const bool is_repeat = id.is_number() && !shared_.emplace(id.dump(), own).second;
      if (is_doubled) {
        count += HasGroup(file_, own) || is_repeat ? 2 : 1;
      } else if (!is_repeat || version_.major >= 3) {
        ++count;
      }
      GRUVE_RETURN_IF_ERROR(Assign(layer, is_repeat ? shared_[id.dump()] : own));
    }
    return absl::OkStatus();
  }

  const Hdf5Contents& file_;
  const Version version_;
  std::map<std::string, std::string> shared_;
};

// Pointers to the weights of a layer and of those inside it, in the orders in which Keras lists
// them.
struct WeightLists {
  std::vector<Tensor*> all;
  std::vector<Tensor*> trainable;
  std::vector<Tensor*> fixed;
};

void Append(const std::vector<Tensor*>& from, std::vector<Tensor*>& to) {
  to.insert(to.end(), from.begin(), from.end());
}

WeightLists MakeWeightLists(Layer& layer, Version version) {
  WeightLists lists;
  const auto [trainable, fixed] = layer.CountWeights();
  layer.weights.resize(trainable + fixed);
  for (int index = 0; index < trainable + fixed; ++index) {
    lists.all.push_back(&layer.weights[index]);
    (index < trainable ? lists.trainable : lists.fixed).push_back(&layer.weights[index]);
  }
  for (Layer& child : layer.children) {
    const WeightLists inner = MakeWeightLists(child, version);
    Append(inner.all, lists.all);
    Append(inner.trainable, lists.trainable);
    Append(inner.fixed, lists.fixed);
  }
  if (layer.Bool("trainable", true)) return lists;
  Append(lists.fixed, lists.trainable);
  return {.all = lists.all, .fixed = version.major >= 3 ? lists.all : lists.trainable};
}

absl::Status AssignGroup(const Hdf5Contents& file, Version version, Layer& layer) {
  WeightLists lists = MakeWeightLists(layer, version);
  Append(lists.fixed, lists.trainable);
  std::string group = "/model_weights/" + layer.name;
  std::ranges::replace(group, '\\', '/');
  const auto names = file.texts.find(group + "@weight_names");
  const size_t count = names != file.texts.end() ? names->second.size() : 0;
  if (count != lists.all.size()) {
    return Invalid("it has ", count, " weights, expected ", lists.all.size());
  }
  for (size_t index = 0; index < count; ++index) {
    std::string path = absl::StrCat(group, "/", names->second[index]);
    std::ranges::replace(path, '\\', '/');
    GRUVE_ASSIGN_OR_RETURN(*lists.trainable[index], WeightAt(file, path));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AssignArchiveWeights(const Hdf5Contents& file, Version version, Layer& model) {
  return ArchiveWeights(file, version).Assign(model, "");
}

absl::Status AssignH5Weights(const Hdf5Contents& file, Version version, Layer& model) {
  for (Layer& layer : model.children) {
    GRUVE_RETURN_IF_ERROR(Within(layer.Describe(), AssignGroup(file, version, layer)));
  }
  return absl::OkStatus();
}

}  // namespace gruve::keras
