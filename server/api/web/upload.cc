// POST /v1/models/NAME/infer: a file comes in the body, and one goes back.

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "gruve/api/web/audio_upload.h"
#include "gruve/api/web/routes.h"
#include "gruve/files/inputs.h"
#include "gruve/files/outputs.h"
#include "gruve/io/csv_fields.h"
#include "gruve/io/npy.h"
#include "gruve/io/zip.h"
#include "gruve/json/message_json.h"
#include "gruve/serving/infer_job.h"

namespace gruve::web {
namespace {

// The readers name the command's flags.
absl::Status WithParameterNames(const absl::Status& status) {
  return WithReason(
      ReasonOf(status),
      {status.code(), absl::StrReplaceAll(status.message(), {{"--columns", "?columns"},
                                                             {"--missing skip", "?missing=skip"},
                                                             {"--missing", "?missing"}})});
}

absl::StatusOr<InputOptions> InputOptionsOf(const WebTarget& target) {
  InputOptions options;
  if (const std::string& columns = target.InQuery("columns"); !columns.empty()) {
    GRUVE_ASSIGN_OR_RETURN(options.columns, ParseColumnNames(columns));
  }
  if (const std::string& missing = target.InQuery("missing"); !missing.empty()) {
    GRUVE_ASSIGN_OR_RETURN(options.missing, ParseMissing(missing));
  }
  return options;
}

class TableUpload final : public InferJob {
 public:
  TableUpload(const LoadedModel& model, WebCall& call)
      : InferJob(model.served, call, call.owner()), info_(model.info), call_(call) {}

 private:
  absl::StatusOr<NamedTensors> ReadInputs() override {
    // As float64, a value of two bytes of text takes eight.
    constexpr int kMaxGrowth = 6;
    const std::string_view body = call_.body();
    GRUVE_RETURN_IF_ERROR(ChooseOutputs(IsZip(body) ? "npz" : IsNpy(body) ? "npy" : "csv"));
    GRUVE_ASSIGN_OR_RETURN(const InputOptions options, InputOptionsOf(call_.target()));
    GRUVE_RETURN_IF_ERROR(call_.Reserve(kMaxGrowth * std::ssize(body)));
    GRUVE_ASSIGN_OR_RETURN(file_, ParseInputs(body, options, *info_));
    GRUVE_RETURN_IF_ERROR(LayOutWholeSequences(file_));
    return file_.tensors;
  }

  absl::Status ChooseOutputs(const char* usual_format) {
    const std::string& format = call_.target().InQuery("format");
    format_ = format.empty() ? usual_format : format;
    if (format_ != "csv" && format_ != "npy" && format_ != "npz") {
      return Invalid("?format is ", Quoted(format_), ", expected csv, npy or npz for this file");
    }
    wanted_ = format_ == "npz" ? NamesOf(info_->outputs()) : MainOutputs(info_->outputs());
    if (const std::string& output = call_.target().InQuery("output"); !output.empty()) {
      if (FindInfo(info_->outputs(), output) == nullptr) {
        return Invalid("there is no output ", Quoted(output), "; the outputs are ",
                       QuotedList(NamesOf(info_->outputs())));
      }
      wanted_ = {output};
    }
    if (format_ == "npz" || wanted_.size() == 1) return absl::OkStatus();
    return Invalid("its outputs are ", QuotedList(wanted_), ", but ", format_,
                   " holds one; give ?output=NAME or ?format=npz");
  }

  absl::StatusOr<Tensor> AllocateOutput(int index, DataType type, const Shape& shape) override {
    const std::string& name = Outputs()[index].name;
    if (std::ranges::count(wanted_, name) == 0) return Tensor();
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
    const int64_t bytes = dims.element_count() * ElementBytes(type);
    GRUVE_RETURN_IF_ERROR(ReserveOutput(name, bytes, reply_bytes_, call_));
    GRUVE_RETURN_IF_ERROR(call_.Reserve(format_ == "csv" ? 3 * bytes : bytes));
    GRUVE_ASSIGN_OR_RETURN(Tensor output, Tensor::Allocate(type, shape));
    outputs_.push_back({name, output});
    return output;
  }

  absl::StatusOr<std::string> Encode() const {
    if (format_ == "npz") return ToNpz(outputs_);
    const auto& [name, tensor] = outputs_[0];
    if (format_ == "npy") return ToNpy(tensor);
    return OutputToCsv(tensor, *FindInfo(info_->outputs(), name), file_.times);
  }

  void Finish(const absl::Status& status) override {
    absl::StatusOr<std::string> body = status.ok() ? Encode() : status;
    if (!body.ok()) return call_.Fail(WithParameterNames(body.status()));
    WebResponse response = {*std::move(body),
                            format_ == "csv" ? kCsvType : "application/octet-stream"};
    if (format_ == "csv" && !file_.times.empty() &&
        (response.body.starts_with(file_.times.front()) ||
         response.body.starts_with(file_.times.back()))) {
      // Each cell of a time ends in a comma, which gives one field more.
      response.headers[kTimeColumnsHeader] =
          std::to_string(SplitFields(file_.times.front(), ',').size() - 1);
    }
    if (!file_.notices.empty()) {
      const absl::Status notices = WithParameterNames(Invalid(absl::StrJoin(file_.notices, "; ")));
      response.headers["Gruve-Notice"] = TextToJson(std::string(notices.message()).substr(0, 1000));
    }
    call_.Respond(std::move(response));
  }

  const std::shared_ptr<const v1::ModelInfo> info_;
  WebCall& call_;
  std::string format_;
  std::vector<std::string> wanted_;
  InputFile file_;
  NamedTensors outputs_;
  int64_t reply_bytes_ = 0;
};

absl::Status CheckIsFile(const WebCall& call) {
  if (absl::StartsWithIgnoreCase(Piece(call.Header("content-type")), "multipart/")) {
    return Unsupported("the body is a form, expected the file alone, as from curl --data-binary");
  }
  if (call.body().starts_with('{')) {
    return Invalid("the body is JSON, expected a file; send JSON to /v2/models/NAME/infer");
  }
  return call.body().empty() ? Invalid("the body is empty, expected a file") : absl::OkStatus();
}

void HandleUpload(const Backend& backend, WebCall& call, Worker& worker) {
  const absl::StatusOr<LoadedModel> model = backend.models.Lookup(call.target().InPath("model"));
  if (!model.ok()) return call.Fail(model.status());
  if (const absl::Status status = CheckIsFile(call); !status.ok()) return call.Fail(status);
  const std::string_view body = call.body();
  if (body.starts_with("RIFF") || body.starts_with("fLaC") ||
      (model->info->has_audio() && !IsZip(body) && !IsNpy(body))) {
    return StartAudioUpload(*model, call, backend.sessions, worker);
  }
  InferJob::Start(std::make_shared<TableUpload>(*model, call), worker);
}

}  // namespace

Route UploadRoute(const Backend& backend) {
  return {.verb = "POST",
          .pattern = "/v1/models/{model}/infer",
          .name = "InferFile",
          .parameters = {"format", "output", "columns", "missing"},
          .handle = [&backend](WebCall& call, Worker& worker) {
            worker.Schedule([&backend, &call](Worker& bulk) { HandleUpload(backend, call, bulk); },
                            /*is_long=*/true, call.owner());
          }};
}

}  // namespace gruve::web
