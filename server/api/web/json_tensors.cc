#include "gruve/api/web/json_tensors.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_join.h"
#include "gruve/files/inputs.h"
#include "gruve/io/text.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::web {

// In the tree, a tensor is a binary value, which no JSON text gives. Its subtype is its index.
class JsonDocument::Builder final : public Json::json_sax_t {
 public:
  Builder(JsonDocument& document, IsTensor is_tensor)
      : document_(document), is_tensor_(is_tensor) {}

  const absl::Status& status() const { return status_; }

  bool null() override { return AddToTree(nullptr); }
  bool string(std::string& value) override { return AddToTree(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool boolean(bool value) override {
    if (tensor_ == nullptr) return AddToTree(value);
    tensor_->has_bools = true;
    return AddElement(int64_t{value});
  }
  bool number_integer(int64_t value) override {
    return tensor_ == nullptr ? AddToTree(value) : AddElement(value);
  }
  bool number_unsigned(uint64_t value) override {
    if (tensor_ == nullptr) return AddToTree(value);
    return std::in_range<int64_t>(value) ? AddElement(static_cast<int64_t>(value))
                                         : AddElement(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override {
    return tensor_ == nullptr ? AddToTree(value) : AddElement(value);
  }

  bool start_object(size_t /*size*/) override { return Open(Json::object()); }
  bool end_object() override {
    open_.pop_back();
    return true;
  }

  bool key(std::string& key) override {
    if (open_.back()->contains(key)) return Fail("the JSON has the key ", Quoted(key), " twice");
    key_ = std::move(key);
    if (!is_tensor_(static_cast<int>(open_.size()), key_)) return true;
    if (!AddToTree(Json::binary({}, document_.tensors_.size()))) return false;
    tensor_ = &document_.tensors_.emplace_back();
    rank_.reset();
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (tensor_ == nullptr) return Open(Json::array());
    if (counts_.size() == Dims::kMaxRank) {
      return Fail(Quoted(key_), " has lists nested more than ", Dims::kMaxRank, " deep");
    }
    if (rank_ && counts_.size() == *rank_) return FailAsRagged();
    counts_.push_back(0);
    if (tensor_->shape.size() < counts_.size()) tensor_->shape.push_back(kUnknownSize);
    return true;
  }

  bool end_array() override {
    if (tensor_ == nullptr) return end_object();
    int64_t& size = tensor_->shape[counts_.size() - 1];
    if (size != kUnknownSize && size != counts_.back()) return FailAsRagged();
    size = counts_.back();
    counts_.pop_back();
    return EndEntry();
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library's message starts with its own code, and may quote a very long token.
    constexpr size_t kMaxBytes = 300;
    const std::string_view message = error.what();
    return Fail("the JSON is malformed: ",
                Printable(message.substr(message.find(']') + 2, kMaxBytes)));
  }

 private:
  static constexpr int64_t kUnknownSize = -1;

  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    status_ = Invalid(parts...);
    return false;
  }
  bool FailAsRagged() { return Fail("the lists of ", Quoted(key_), " differ in length or depth"); }

  bool AddToTree(Json value) {
    if (tensor_ != nullptr) {
      return Fail(Quoted(key_), " holds ", value.type_name(), ", expected lists of numbers");
    }
    if (++tree_values_ > kMaxTreeValues) {
      return Fail("apart from its tensors, the JSON has more than ", kMaxTreeValues, " values");
    }
    if (open_.empty() && !value.is_object()) {
      return Fail("the JSON is ", value.type_name(), ", expected an object");
    }
    last_ = open_.empty()              ? &document_.root_
            : open_.back()->is_array() ? &open_.back()->emplace_back()
                                       : &(*open_.back())[key_];
    *last_ = std::move(value);
    return true;
  }

  bool Open(Json container) {
    if (open_.size() == kMaxDepth) return Fail("the JSON is nested more than ", kMaxDepth, " deep");
    if (!AddToTree(std::move(container))) return false;
    open_.push_back(last_);
    return true;
  }

  template <typename Number>
  bool AddElement(Number value) {
    if (counts_.size() != tensor_->shape.size()) return FailAsRagged();
    rank_ = counts_.size();
    if (std::is_integral_v<Number> && tensor_->reals.empty()) {
      tensor_->integers.push_back(static_cast<int64_t>(value));
      return EndEntry();
    }
    if (!tensor_->integers.empty()) {
      const std::vector<int64_t> integers = std::exchange(tensor_->integers, {});
      tensor_->reals.assign(integers.begin(), integers.end());
    }
    tensor_->reals.push_back(static_cast<double>(value));
    return EndEntry();
  }

  bool EndEntry() {
    if (counts_.empty()) {
      tensor_ = nullptr;
    } else {
      ++counts_.back();
    }
    return true;
  }

  JsonDocument& document_;
  const IsTensor is_tensor_;
  absl::Status status_;
  // The objects and lists of the tree that have not ended, and the value that was added last.
  std::vector<Json*> open_;
  Json* last_ = nullptr;
  std::string key_;
  int tree_values_ = 0;

  // The tensor that is being read, the entries so far of its open lists, and its numbers' depth.
  Numbers* tensor_ = nullptr;
  std::vector<int64_t> counts_;
  std::optional<size_t> rank_;
};

absl::StatusOr<JsonDocument> JsonDocument::Parse(std::string_view text, IsTensor is_tensor) {
  JsonDocument document;
  Builder builder(document, is_tensor);
  if (!Json::sax_parse(text, &builder)) return builder.status();
  return document;
}

absl::StatusOr<Tensor> JsonDocument::ToTensor(const Json& value, const std::string& name,
                                              DataType type) const {
  const Numbers& numbers = tensors_[value.get_binary().subtype()];
  if (numbers.has_bools && type != DataType::kBool) {
    return Invalid(Quoted(name), " holds true or false, but the model takes ", TypeName(type));
  }
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(numbers.shape));
  if (dims.element_count() == 0) return Tensor::Allocate(type, numbers.shape);
  const Tensor given = numbers.reals.empty()
                           ? Tensor::Borrow(DataType::kInt64, dims, numbers.integers.data())
                           : Tensor::Borrow(DataType::kFloat64, dims, numbers.reals.data());
  return given.type() == type ? CopyOf(given) : ConvertChecked(name, given, type);
}

absl::Status CheckKeys(const Json& value, const std::string& what,
                       std::initializer_list<const char*> known) {
  if (!value.is_object()) return Invalid(what, " is ", value.type_name(), ", expected an object");
  for (const auto& member : value.items()) {
    if (std::ranges::count(known, member.key()) > 0) continue;
    return Invalid(what, " has the key ", Quoted(member.key()), ", expected ",
                   absl::StrJoin(known, ", "));
  }
  return absl::OkStatus();
}

namespace {

void AppendJsonFloat(float value, std::string& text) {
  if (!std::isfinite(value)) {
    text += std::isnan(value) ? "null" : value > 0 ? "1e999" : "-1e999";
    return;
  }
  std::array<char, 32> digits{};
  const std::string_view number(digits.data(),
                                std::to_chars(digits.begin(), digits.end(), value).ptr);
  text += number;
  // Many readers would otherwise make it an integer.
  if (number.find_first_of(".e") == std::string_view::npos) text += ".0";
}

void AppendJsonElement(const Tensor& tensor, int64_t index, std::string& text) {
  switch (tensor.type()) {
    case DataType::kFloat32:
      return AppendJsonFloat(tensor.data<float>()[index], text);
    case DataType::kInt64:
      return absl::StrAppend(&text, tensor.data<int64_t>()[index]);
    case DataType::kInt32:
      return absl::StrAppend(&text, tensor.data<int32_t>()[index]);
    case DataType::kInt16:
      return absl::StrAppend(&text, tensor.data<int16_t>()[index]);
    case DataType::kBool:
      return absl::StrAppend(&text, tensor.data<uint8_t>()[index] != 0 ? "true" : "false");
    default:
      // The only other type that a model gives is that of G.711.
      return absl::StrAppend(&text, tensor.data<uint8_t>()[index]);
  }
}

void AppendJsonAxis(const Tensor& tensor, int axis, int64_t& next, std::string& text) {
  if (axis == tensor.rank()) return AppendJsonElement(tensor, next++, text);
  text += '[';
  for (int64_t index = 0; index < tensor.size(axis); ++index) {
    if (index > 0) text += ',';
    AppendJsonAxis(tensor, axis + 1, next, text);
  }
  text += ']';
}

}  // namespace

void AppendJsonLists(const Tensor& tensor, std::string& text) {
  int64_t next = 0;
  // A tensor without elements can have any other sizes, which would take long to write.
  if (tensor.element_count() == 0) return absl::StrAppend(&text, "[]");
  AppendJsonAxis(tensor, 0, next, text);
}

}  // namespace gruve::web
