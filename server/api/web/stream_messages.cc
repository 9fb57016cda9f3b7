#include "gruve/api/web/stream_messages.h"

#include "absl/strings/numbers.h"
#include "gruve/api/web/json_tensors.h"
#include "gruve/audio/settings.h"
#include "gruve/graph/inputs.h"
#include "gruve/json/message_json.h"
#include "gruve/record/session_rules.h"

namespace gruve::web {
namespace {

absl::StatusOr<std::optional<uint64_t>> CountInQuery(const WebTarget& target, const char* name) {
  const std::string& text = target.InQuery(name);
  if (text.empty()) return std::nullopt;
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= 0) return count;
  return Invalid("?", name, " is ", Quoted(text), ", expected a whole number");
}

}  // namespace

absl::StatusOr<StreamOptions> StreamOptions::Parse(const WebTarget& target) {
  StreamOptions options = {target.InPath("model"), target.InQuery("session")};
  if (!options.session.empty()) GRUVE_RETURN_IF_ERROR(CheckSessionId(options.session));
  GRUVE_ASSIGN_OR_RETURN(options.answered, CountInQuery(target, "position"));
  if (options.answered && options.session.empty()) return Invalid("?position needs ?session");
  if (const std::string& encoding = target.InQuery("encoding"); !encoding.empty()) {
    GRUVE_ASSIGN_OR_RETURN(options.encoding, ParseSampleEncoding(encoding));
  }
  GRUVE_ASSIGN_OR_RETURN(const std::optional<uint64_t> rate, CountInQuery(target, "sample_rate"));
  const bool is_g711 =
      options.encoding == SampleEncoding::kMuLaw || options.encoding == SampleEncoding::kALaw;
  options.sample_rate = static_cast<int64_t>(rate.value_or(is_g711 ? 8000 : 0));
  if (rate) GRUVE_RETURN_IF_ERROR(CheckSampleRate(options.sample_rate));
  return options;
}

absl::StatusOr<StreamCommand> StreamCommand::Parse(std::string_view text, const Model& model) {
  const auto is_input = [](int depth, const std::string& /*key*/) { return depth == 2; };
  GRUVE_ASSIGN_OR_RETURN(const JsonDocument document, JsonDocument::Parse(text, is_input));
  const Json& root = document.root();
  GRUVE_RETURN_IF_ERROR(CheckKeys(root, "the message", {"inputs", "finish"}));
  const Json finish = root.value("finish", Json(false));
  const Json inputs = root.value("inputs", Json::object());
  if (!finish.is_boolean())
    return Invalid(R"("finish" is )", finish.type_name(), ", expected true");
  if (!inputs.is_object()) {
    return Invalid(R"("inputs" is )", inputs.type_name(),
                   ", expected an object of tensors by name");
  }
  if (inputs.empty() && finish == false) {
    return Invalid(R"(the message has neither "inputs" nor "finish": true)");
  }
  NamedTensors tensors;
  for (const auto& input : inputs.items()) {
    GRUVE_ASSIGN_OR_RETURN(const size_t index, FindPort(model.inputs(), input.key()));
    const Port& port = model.inputs()[index];
    GRUVE_ASSIGN_OR_RETURN(Tensor tensor, document.ToTensor(input.value(), port.name, port.type));
    tensors.push_back({port.name, std::move(tensor)});
  }
  GRUVE_ASSIGN_OR_RETURN(NamedTensors row, AsOneRow(tensors));
  return StreamCommand{std::move(row), finish.get<bool>()};
}

absl::StatusOr<NamedTensor> AudioInput(std::string_view bytes, SampleEncoding encoding) {
  const DataType type = TypeOfSamples(encoding);
  GRUVE_ASSIGN_OR_RETURN(
      Tensor samples,
      Tensor::FromBytes(type, {1, 1, std::ssize(bytes) / ElementBytes(type)}, bytes));
  const char* name = encoding == SampleEncoding::kMuLaw  ? "mulaw"
                     : encoding == SampleEncoding::kALaw ? "alaw"
                                                         : "audio";
  return NamedTensor{name, std::move(samples)};
}

StreamAnswer StreamAnswer::Of(const NamedTensors& outputs, bool gives_audio, uint64_t position,
                              bool finished, std::optional<uint64_t> durable_position) {
  StreamAnswer answer;
  std::string& text = answer.text;
  absl::StrAppend(&text, R"({"position":)", position);
  if (durable_position) absl::StrAppend(&text, R"(,"durable_position":)", *durable_position);
  if (finished) text += R"(,"finished":true)";
  text += R"(,"outputs":{)";
  for (const auto& [name, tensor] : outputs) {
    if (gives_audio && name == "audio") {
      answer.audio = tensor.bytes();
      continue;
    }
    absl::StrAppend(&text, text.ends_with('{') ? "" : ",", TextToJson(name), ":");
    AppendJsonLists(tensor, text);
  }
  text += "}}";
  return answer;
}

}  // namespace gruve::web
