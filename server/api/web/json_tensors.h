// Reads and writes JSON that holds tensors as lists. Safe on untrusted input.

#ifndef GRUVE_API_WEB_JSON_TENSORS_H_
#define GRUVE_API_WEB_JSON_TENSORS_H_

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve::web {

using Json = nlohmann::json;

// A JSON object. Its tensors are kept apart from its tree, where a number would take 16 bytes.
class JsonDocument {
 public:
  static constexpr int kMaxDepth = 16;
  static constexpr int kMaxTreeValues = 1 << 16;
  // The most memory that its tensors take, for each byte of text.
  static constexpr int kMaxGrowth = 4;

  // It is given the depth of a key, which is 1 in the outermost object, and the key. It says
  // whether the key's value is a tensor.
  using IsTensor = absl::FunctionRef<bool(int depth, const std::string& key)>;

  static absl::StatusOr<JsonDocument> Parse(std::string_view text, IsTensor is_tensor);

  const Json& root() const { return root_; }

  // `value` is one in the tree that IsTensor chose. The result has the shape of its nested lists.
  // It fails if a number does not fit `type`. `name` is for that error.
  absl::StatusOr<Tensor> ToTensor(const Json& value, const std::string& name, DataType type) const;

 private:
  class Builder;

  // It has integers until it meets another number, and from then on reals.
  struct Numbers {
    Shape shape;
    std::vector<int64_t> integers;
    std::vector<double> reals;
    bool has_bools = false;
  };

  Json root_;
  std::vector<Numbers> tensors_;
};

// Fails unless `value` is an object whose keys are all among `known`. `what` is for the error.
absl::Status CheckKeys(const Json& value, const std::string& what,
                       std::initializer_list<const char*> known);

// Appends a packed tensor as lists that are nested as its axes are. JSON has no NaN or infinity,
// so those are written as null and 1e999.
void AppendJsonLists(const Tensor& tensor, std::string& text);

}  // namespace gruve::web

#endif  // GRUVE_API_WEB_JSON_TENSORS_H_
