#include "gruve/import/json.h"

#include <set>
#include <string>
#include <vector>

#include "gruve/io/text.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Finds repeated keys and deep nesting, which the library accepts, before any value is built.
class JsonChecker final : public Json::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return Enter(); }
  bool start_array(size_t /*size*/) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool key(std::string& name) override {
    if (!keys_.back().insert(name).second)
      status_ = Invalid("key ", Quoted(name), " is given twice");
    return status_.ok();
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    status_ = Invalid("not valid JSON: ", Quoted(what.substr(what.find(']') + 2)));
    return false;
  }

 private:
  bool Enter() {
    keys_.emplace_back();
    if (keys_.size() > kMaxJsonDepth)
      status_ = TooLarge("JSON nests over ", kMaxJsonDepth, " deep");
    return status_.ok();
  }

  bool Leave() {
    keys_.pop_back();
    return true;
  }

  absl::Status status_;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  GRUVE_RETURN_IF_ERROR(CheckNotUtf16(text));
  JsonChecker checker;
  Json::sax_parse(text, &checker, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  GRUVE_RETURN_IF_ERROR(checker.status());
  return Json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
}

}  // namespace gruve
