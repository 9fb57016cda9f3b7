#include "gruve/api/web/audio_upload.h"

#include <optional>

#include "absl/strings/match.h"
#include "gruve/api/web/web_step.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/serving/session_control.h"
#include "gruve/sound/block_table.h"
#include "gruve/sound/sound_file.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/join.h"
#include "gruve/tensor/make.h"

namespace gruve::web {
namespace {

// One of its functions runs at a time, in the bulk pool.
class AudioUpload : public std::enable_shared_from_this<AudioUpload> {
 public:
  AudioUpload(LoadedModel model, WebCall& call, SessionStorage storage, Worker& worker)
      : model_(std::move(model)), call_(call), storage_(storage), mailbox_(worker.mailbox()) {}

  void Start(Worker& worker) {
    if (const absl::Status status = OpenFiles(); !status.ok()) return End(status, worker);
    SessionContext context(storage_, worker);
    stream_id_ = context.table().NewUniqueNumber();
    const std::vector<std::string_view> ids(reader_->format().channels);
    OpenSessions(model_.served, ids, {.owning_stream_id = stream_id_, .owner = call_.owner()},
                 context, Then(&AudioUpload::KeepSessions));
  }

 private:
  // Returns a callback for any thread, which calls `use` and then takes the next step.
  template <typename Result>
  std::function<void(absl::StatusOr<Result>)> Then(absl::Status (AudioUpload::*use)(Result)) {
    return [self = shared_from_this(), use](absl::StatusOr<Result> result) {
      // The mailbox of a thread of the pool passes its tasks to the pool.
      self->mailbox_->Post([self, use, result = std::move(result)](Worker& bulk) mutable {
        absl::Status status = result.ok() ? (*self.*use)(*std::move(result)) : result.status();
        if (status.ok() && !self->has_finished_) {
          status = self->StartStep(bulk);
          if (status.ok()) return;
        }
        self->End(status, bulk);
      });
    };
  }

  absl::Status OpenFiles() {
    if (!model_.info->has_audio()) {
      return Invalid(R"(it takes no audio; say how it listens, under "audio" in its model.json)");
    }
    const WebTarget& target = call_.target();
    if (!target.InQuery("columns").empty() || !target.InQuery("missing").empty()) {
      return Invalid("?columns and ?missing are not for audio");
    }
    absl::StatusOr<SoundReader> reader = SoundReader::Open(call_.body());
    if (!reader.ok()) return Within("the body", reader.status());
    reader_ = *std::move(reader);

    const std::string& output = target.InQuery("output");
    const bool wants_audio =
        model_.info->audio().gives_audio() && (output.empty() || output == "audio");
    const char* usual = !wants_audio ? "csv" : call_.body().starts_with("fLaC") ? "flac" : "wav";
    const std::string format = target.InQuery("format").empty() ? usual : target.InQuery("format");
    if (format == "csv") return OpenTable(output);
    if (!wants_audio || (format != "wav" && format != "flac")) {
      return Invalid("?format is ", Quoted(format), ", expected ",
                     wants_audio ? "wav, flac or csv" : "csv, since the output is not audio");
    }
    response_.content_type = "audio/" + format;
    using enum SoundWriter::Container;
    GRUVE_ASSIGN_OR_RETURN(
        writer_,
        SoundWriter::Open(response_.body, format == "wav" ? kWav : kFlac, reader_->format()));
    return absl::OkStatus();
  }

  absl::Status OpenTable(const std::string& wanted) {
    const v1::AudioInfo& audio = model_.info->audio();
    std::vector<BlockTable::Output> columns;
    for (int index = audio.gives_audio() ? 1 : 0; index < audio.outputs_size(); ++index) {
      const v1::AudioTiming& timing = audio.outputs(index);
      if (!wanted.empty() && timing.name() != wanted) continue;
      columns.push_back({timing.name(), timing.hop_seconds()});
    }
    if (columns.empty()) {
      return Invalid("it has no output ", wanted.empty() ? "" : Quoted(wanted) + " ",
                     "for CSV; the outputs are ", QuotedList(NamesOf(model_.info->outputs())));
    }
    response_.content_type = kCsvType;
    response_.headers[kTimeColumnsHeader] = "1";
    GRUVE_ASSIGN_OR_RETURN(table_, BlockTable::Make(std::move(columns)));
    return absl::OkStatus();
  }

  absl::Status KeepSessions(std::vector<SessionSummary> sessions) {
    sessions_ = std::move(sessions);
    return absl::OkStatus();
  }

  absl::Status StartStep(Worker& worker) {
    constexpr int64_t kStepSamples = 1 << 16;
    // FLAC can pack silence almost without limit. This is 12 hours of one channel at 48 kHz.
    constexpr int64_t kMaxSamples = int64_t{1} << 31;
    const int channels = reader_->format().channels;
    if (static_cast<int64_t>(position_) * channels > kMaxSamples) {
      return TooLarge("the body has more than the limit of ", kMaxSamples, " samples");
    }
    const absl::StatusOr<Tensor> samples = reader_->Read(kStepSamples);
    if (!samples.ok()) return Within("the body", samples.status());
    GRUVE_ASSIGN_OR_RETURN(const Tensor rows, Packed(*samples, DataType::kFloat32));
    GRUVE_ASSIGN_OR_RETURN(
        const Tensor rates,
        CreateInts({channels, 1}, std::vector<int64_t>(channels, reader_->format().sample_rate)));
    has_finished_ = rows.size(1) < kStepSamples;
    WebStep step = {.model = model_.served->name,
                    .position = position_,
                    .inputs = {{"audio", rows}, {kSampleRateName, rates}},
                    .finishes = has_finished_,
                    .reserves_outputs = false};
    for (const SessionSummary& session : sessions_) {
      step.sessions.push_back({session.id, session.generation});
    }
    StartWebStep(std::move(step), call_, storage_, worker, Then(&AudioUpload::AddOutputs));
    return absl::OkStatus();
  }

  absl::Status AddOutputs(WebStep::Result result) {
    position_ = result.position;
    if (table_) {
      GRUVE_ASSIGN_OR_RETURN(const std::string rows, table_->Add(result.outputs));
      response_.body += rows;
    } else {
      std::vector<Tensor> channels;
      for (const NamedTensors& outputs : result.outputs) {
        channels.push_back(*FindTensor(outputs, "audio"));
      }
      GRUVE_ASSIGN_OR_RETURN(const Tensor audio, Concatenate(channels, 0));
      GRUVE_RETURN_IF_ERROR(writer_->Write(audio));
    }
    if (has_finished_ && writer_) GRUVE_RETURN_IF_ERROR(writer_->Close());
    const int64_t growth = std::ssize(response_.body) - reply_bytes_;
    if (std::ssize(response_.body) > kMaxResponseBytes) {
      return TooLarge("the response is above the limit of ", kMaxResponseBytes, " bytes");
    }
    reply_bytes_ += growth;
    return call_.Reserve(growth);
  }

  void End(const absl::Status& status, Worker& worker) {
    SessionContext context(storage_, worker);
    if (stream_id_ != 0) CloseSessionsOfStream(stream_id_, context);
    // Both refer to memory that the answer frees.
    reader_.reset();
    writer_.reset();
    if (status.ok()) return call_.Respond(std::move(response_));
    // An error of a step names its model already.
    const std::string model = "model " + Quoted(model_.served->name);
    call_.Fail(absl::StrContains(status.message(), model) ? status : Within(model, status));
  }

  static constexpr int64_t kMaxResponseBytes = 1 << 30;

  const LoadedModel model_;
  WebCall& call_;
  const SessionStorage storage_;
  const std::shared_ptr<Mailbox> mailbox_;
  WebResponse response_;
  std::optional<SoundReader> reader_;
  // One of these two is set.
  std::optional<SoundWriter> writer_;
  std::optional<BlockTable> table_;

  uint64_t stream_id_ = 0;
  std::vector<SessionSummary> sessions_;
  uint64_t position_ = 0;
  bool has_finished_ = false;
  int64_t reply_bytes_ = 0;
};

}  // namespace

void StartAudioUpload(const LoadedModel& model, WebCall& call, SessionStorage storage,
                      Worker& worker) {
  std::make_shared<AudioUpload>(model, call, storage, worker)->Start(worker);
}

}  // namespace gruve::web
