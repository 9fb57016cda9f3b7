#include "gruve/import/json.h"

#include <algorithm>
#include <limits>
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

constexpr std::pair<std::string_view, double> kNonFiniteNumbers[] = {
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
    {"NaN", std::numeric_limits<double>::quiet_NaN()}};

// The library cannot parse these numbers, so each becomes a string: a null character, which no name
// or setting starts with, and then the number's word.
std::string QuoteNonFiniteNumbers(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    const auto* number = std::ranges::find_if(
        kNonFiniteNumbers, [&](const auto& entry) { return text.starts_with(entry.first); });
    if (!in_string && number != std::end(kNonFiniteNumbers)) {
      quoted.append(R"("\u0000)").append(number->first).append("\"");
      text.remove_prefix(number->first.size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view next = text.substr(0, text[0] == '\\' ? 2 : 1);
    quoted.append(next);
    text.remove_prefix(next.size());
  }
  return quoted;
}

void RestoreNonFiniteNumbers(Json& json) {
  if (json.is_structured()) {
    for (Json& item : json) RestoreNonFiniteNumbers(item);
  }
  const auto* text = json.get_ptr<const std::string*>();
  if (text == nullptr || !text->starts_with('\0')) return;
  for (const auto& [word, number] : kNonFiniteNumbers) {
    if (std::string_view(*text).substr(1) != word) continue;
    json = number;
    return;
  }
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  GRUVE_RETURN_IF_ERROR(CheckNotUtf16(text));
  JsonChecker checker;
  Json::sax_parse(text, &checker, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  GRUVE_RETURN_IF_ERROR(checker.status());
  return Json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
}

absl::StatusOr<Json> ParsePythonJson(std::string_view text) {
  GRUVE_ASSIGN_OR_RETURN(Json json, ParseJson(QuoteNonFiniteNumbers(text)));
  RestoreNonFiniteNumbers(json);
  return json;
}

absl::Status CheckFormatVersion(const Json& json, int version) {
  if (!json.contains("version") || json["version"] == version) return absl::OkStatus();
  return Unsupported("its version is ", Quoted(json["version"].dump()), ", expected ", version);
}

absl::Status ReadCount(const Json& value, int64_t least, int64_t most, int64_t& count) {
  if (!value.is_number_integer() || value < least ||
      value.get<double>() > static_cast<double>(most)) {
    return Invalid("it is ", Quoted(value.dump()), ", expected a whole number from ", least, " to ",
                   most);
  }
  count = value.get<int64_t>();
  return absl::OkStatus();
}

}  // namespace gruve
