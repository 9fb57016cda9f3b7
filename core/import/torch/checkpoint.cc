#include "gruve/import/torch/checkpoint.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "gruve/import/recurrent_stack.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// What a checkpoint may call, besides the functions that rebuild tensors. An entry that ends in a
// dot stands for a whole module. None of these is ever called: the list only tells data that can be
// left out from code on which the file's meaning may depend.
constexpr std::string_view kDataConstructors[] = {
    "_codecs.encode",
    "_operator.getitem",
    "array.",
    "collections.",
    "copy_reg._reconstructor",
    "copyreg._reconstructor",
    "datetime.",
    "decimal.Decimal",
    "fractions.Fraction",
    "functools.partial",
    "logging.getLogger",
    "numpy._core.multiarray.",
    "numpy._core.numeric._frombuffer",
    "numpy.core.multiarray.",
    "numpy.core.numeric._frombuffer",
    "numpy.dtype",
    "numpy.ma.core._mareconstruct",
    "numpy.random.",
    "pandas._libs.",
    "pandas.core.",
    "pathlib.",
    "random.Random",
    "re._compile",
    "torch.Size",
    "torch._C.Generator",
    "torch.device",
    "torch.nn.backends.thnn._get_thnn_function_backend",
    "torch.serialization._get_layout",
    "types.SimpleNamespace",
};

// The same for Python's built-in names. A scheduler's bound method is pickled as a getattr.
constexpr std::string_view kBuiltInConstructors[] = {
    "bytearray", "bytes", "complex", "dict",  "frozenset", "getattr", "list",
    "range",     "set",   "slice",   "tuple", "type",      "xrange",
};

// A member of an Enum is pickled as a call of its class with its value. subprocess.Popen("command")
// has the same form, so that module is excluded.
bool LooksLikeEnumMember(const PickleValue& call) {
  const PickleValue& callee = call.callee();
  const std::string_view name = callee.items[1]->text;
  return !name.empty() && absl::ascii_isupper(name[0]) && call.arguments().size() == 1 &&
         call.arguments()[0]->items.empty() && !callee.items[0]->IsString("subprocess");
}

bool CallsDataConstructor(const PickleValue& call) {
  const PickleValue& callee = call.callee();
  if (callee.kind != PickleValue::Kind::kGlobal) return false;
  if (callee.items[0]->IsString("builtins") || callee.items[0]->IsString("__builtin__")) {
    return std::ranges::count(kBuiltInConstructors, callee.items[1]->text) > 0;
  }
  if (IsTorchTensor(call) || LooksLikeEnumMember(call)) return true;
  const std::string name = callee.GlobalName();
  return std::ranges::any_of(kDataConstructors, [&](std::string_view known) {
    return known.ends_with('.') ? name.starts_with(known) : name == known;
  });
}

struct PickleEntry {
  const PickleValue* key;
  const PickleValue* value;
};

// Returns the entries of a dict, or of an object such as an OrderedDict.
std::vector<PickleEntry> EntriesOfMapping(const PickleValue& mapping) {
  std::vector<PickleEntry> entries;
  // Python 2 passes an OrderedDict its entries as a list of pairs.
  if (mapping.is_object() && mapping.arguments().size() == 1 &&
      mapping.callee().GlobalName() == "collections.OrderedDict") {
    for (const PickleValue* pair : mapping.arguments()[0]->items) {
      if (pair->items.size() != 2) break;
      entries.push_back({pair->items[0], pair->items[1]});
    }
  }
  const PickleValue::List flat = mapping.entries();
  for (size_t index = 0; index < flat.size(); index += 2) {
    entries.push_back({flat[index], flat[index + 1]});
  }
  return entries;
}

bool IsTextKey(const PickleValue& key) {
  return key.kind == PickleValue::Kind::kString && key.text.size() <= Pickle::kMaxNameBytes;
}

// Whether this entry shows that its dict is a model's state_dict. An optimiser's tensors have other
// names. A loss function's state_dict has a vector called "weight", so that does not count.
bool IsLayerWeight(const PickleEntry& entry) {
  if (!IsTextKey(*entry.key) || !IsTorchTensor(*entry.value)) return false;
  const std::string name(entry.key->text);
  if (name == "weight") {
    const absl::StatusOr<TorchTensorView> view = ReadTorchTensorView(*entry.value);
    return !view.ok() || view->dims.rank() > 1;
  }
  return name == "bias" || name.ends_with(".weight") || RecurrentWeightPrefix(name);
}

// A value, and the keys that lead to it from the root.
struct CheckpointPart {
  const PickleValue* value = nullptr;
  // Such as `runs.0.model`.
  std::string name;
  // Such as `["runs"][0]["model"]`.
  std::string subscripts;
};

// Searches nested dicts and lists for state_dicts and whole models.
class CheckpointSearch {
 public:
  absl::Status Visit(const PickleValue& value) {
    constexpr size_t kMaxSearchDepth = 8;
    constexpr size_t kMaxStateDicts = 1024;
    if (value.items.empty() || path_.size() > kMaxSearchDepth || !seen_.insert(&value).second) {
      return absl::OkStatus();
    }
    const std::vector<PickleEntry> entries = EntriesOfMapping(value);
    const std::vector<PickleEntry> attributes =
        value.is_object() && !model_ ? EntriesOfMapping(value.state()) : std::vector<PickleEntry>();
    // Many objects can share one long list of entries.
    work_ += std::ssize(entries) + std::ssize(attributes);
    if (work_ > Pickle::kMaxInstructions || state_dicts_.size() > kMaxStateDicts) {
      return TooLarge("it has over ", Pickle::kMaxInstructions, " entries or ", kMaxStateDicts,
                      " state_dicts");
    }
    if (std::ranges::any_of(entries, IsLayerWeight)) state_dicts_.push_back(PartAtPath(value));
    for (const auto& [key, attribute] : attributes) {
      if (!model_ && key->IsString("_modules")) model_ = PartAtPath(value);
    }
    for (const auto& [key, inner] : entries) {
      if (!IsTextKey(*key) && key->kind != PickleValue::Kind::kInteger) continue;
      GRUVE_RETURN_IF_ERROR(VisitUnder(*key, *inner));
    }
    if (value.kind != PickleValue::Kind::kSequence) return absl::OkStatus();
    PickleValue index = {.kind = PickleValue::Kind::kInteger};
    for (const PickleValue* element : value.items) {
      GRUVE_RETURN_IF_ERROR(VisitUnder(index, *element));
      ++index.integer;
    }
    return absl::OkStatus();
  }

  const std::vector<CheckpointPart>& state_dicts() const { return state_dicts_; }
  // Returns the first torch.nn.Module.
  const std::optional<CheckpointPart>& model() const { return model_; }

 private:
  absl::Status VisitUnder(const PickleValue& key, const PickleValue& value) {
    path_.push_back(&key);
    absl::Status status = Visit(value);
    path_.pop_back();
    return status;
  }

  CheckpointPart PartAtPath(const PickleValue& value) const {
    CheckpointPart part = {&value};
    for (const PickleValue* key : path_) {
      const std::string text =
          IsTextKey(*key) ? std::string(key->text) : absl::StrCat(key->integer);
      absl::StrAppend(&part.name, part.subscripts.empty() ? "" : ".", text);
      absl::StrAppend(&part.subscripts, "[", IsTextKey(*key) ? Quoted(text) : text, "]");
    }
    return part;
  }

  std::vector<const PickleValue*> path_;
  std::set<const PickleValue*> seen_;
  int64_t work_ = 0;
  std::vector<CheckpointPart> state_dicts_;
  std::optional<CheckpointPart> model_;
};

// `suffix` is the Python that takes the state_dict from what the file holds.
absl::Status RefuseWithConversionLine(const std::string& why, std::string_view file_name,
                                      const std::string& suffix) {
  return Unsupported(why, ". gruve runs no code from a file. If you trust it, save its weights ",
                     "alone, and put that file in its place: torch.save(torch.load(",
                     Quoted(file_name), R"(, map_location="cpu", weights_only=False))", suffix,
                     R"(, "weights.pt"))");
}

absl::Status RefuseCode(const Pickle& pickle, const CheckpointSearch& found,
                        std::string_view file_name) {
  if (found.state_dicts().empty() && found.model()) {
    const std::string name = found.model()->value->callee().GlobalName();
    return RefuseWithConversionLine(
        absl::StrCat("it holds a whole pickled model",
                     name.empty() ? "" : " of class " + Quoted(name), ", and no state_dict"),
        file_name, found.model()->subscripts + ".state_dict()");
  }
  for (const PickleValue& value : pickle.values()) {
    if (value.kind != PickleValue::Kind::kCall || CallsDataConstructor(value)) continue;
    const std::string name = value.callee().GlobalName();
    return RefuseWithConversionLine(
        absl::StrCat("its pickle calls ", name.empty() ? "a computed function" : Quoted(name)),
        file_name,
        found.state_dicts().empty() ? ".state_dict()" : found.state_dicts()[0].subscripts);
  }
  return absl::OkStatus();
}

std::string ListOfParts(std::span<const CheckpointPart> parts) {
  constexpr size_t kMaxListedParts = 20;
  const auto append = [](std::string* text, const CheckpointPart& part) {
    text->append(Quoted(part.name));
  };
  return absl::StrJoin(parts.first(std::min(parts.size(), kMaxListedParts)), ", ", append) +
         (parts.size() > kMaxListedParts ? ", ..." : "");
}

absl::StatusOr<std::vector<CheckpointPart>> ChooseParts(const std::vector<CheckpointPart>& parts,
                                                        std::span<const std::string> chosen) {
  if (parts.empty()) {
    return Invalid(R"(it holds no state_dict, which is a dict of tensors with names such as )",
                   R"("rnn.weight_ih_l0"; save one with torch.save(model.state_dict(), PATH))");
  }
  if (chosen.empty() && parts.size() > 1) {
    return Invalid("it holds ", parts.size(), " state_dicts: ", ListOfParts(parts),
                   R"(. Name the one to serve, or list those that make up the model, in a )",
                   R"(model.json beside the file, as in {"state_dict": )", Quoted(parts[0].name),
                   "}");
  }
  if (chosen.empty()) return parts;
  std::vector<CheckpointPart> result;
  for (const std::string& name : chosen) {
    if (std::ranges::count(parts, name, &CheckpointPart::name) != 1) {
      return Invalid(R"("state_dict" in model.json names )", Quoted(name), ", expected one of ",
                     ListOfParts(parts));
    }
    result.push_back(*std::ranges::find(parts, name, &CheckpointPart::name));
  }
  return result;
}

// Whether a state_dict's entry can be left out. A list or an object, such as a NumPy array, might
// be a layer's bias.
bool IsBookkeeping(const PickleEntry& entry) {
  if (IsTorchTensor(*entry.value)) return false;
  return entry.key->text.ends_with("_extra_state") ||
         (!entry.value->is_object() && entry.value->kind != PickleValue::Kind::kSequence);
}

}  // namespace

absl::StatusOr<std::vector<NamedTorchView>> FindStateDict(const Pickle& pickle,
                                                          std::span<const std::string> chosen,
                                                          std::string_view file_name) {
  constexpr size_t kMaxTensors = 16384;
  CheckpointSearch found;
  GRUVE_RETURN_IF_ERROR(found.Visit(pickle.root()));
  GRUVE_RETURN_IF_ERROR(RefuseCode(pickle, found, file_name));
  GRUVE_ASSIGN_OR_RETURN(const auto parts, ChooseParts(found.state_dicts(), chosen));

  std::vector<NamedTorchView> views;
  std::set<std::string> names;
  for (const CheckpointPart& part : parts) {
    const std::string prefix = parts.size() > 1 && !part.name.empty() ? part.name + "." : "";
    for (const PickleEntry& entry : EntriesOfMapping(*part.value)) {
      if (IsBookkeeping(entry)) continue;
      if (!IsTextKey(*entry.key)) return Invalid("a key of its state_dict is not a name");
      if (views.size() == kMaxTensors) return TooLarge("it has over ", kMaxTensors, " tensors");
      const std::string name = prefix + std::string(entry.key->text);
      if (!names.insert(name).second) return Invalid("tensor ", Quoted(name), " is given twice");
      const absl::StatusOr<TorchTensorView> view = ReadTorchTensorView(*entry.value);
      if (!view.ok()) return Within("tensor " + Quoted(name), view.status());
      views.push_back({name, *view});
    }
  }
  return views;
}

}  // namespace gruve
