#include "gruve/store/redis_connection.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_replace.h"
#include "gruve/tensor/status.h"

namespace gruve {

RedisCommand::RedisCommand(size_t words, size_t expected_bytes) {
  bytes_.reserve(expected_bytes);
  absl::StrAppend(&bytes_, "*", words, "\r\n");
}

RedisCommand RedisCommand::Of(std::initializer_list<std::string_view> words) {
  RedisCommand command(words.size());
  for (const std::string_view word : words) command.Add(word);
  return command;
}

void RedisCommand::Add(std::string_view start, std::string_view rest) {
  absl::StrAppend(&bytes_, "$", start.size() + rest.size(), "\r\n", Piece(start), Piece(rest),
                  "\r\n");
}

absl::Status RedisConnection::CloseWith(const absl::Status& why) {
  std::string text(why.message());
  // Redis repeats the arguments of a command that it does not know.
  if (!store_.password.empty()) absl::StrReplaceAll({{store_.password, "***"}}, &text);
  Close();
  return {why.code(), absl::StrCat(role_ == Role::kSentinel ? "the sentinel at " : "Redis at ",
                                   server_.ToString(), ": ", text)};
}

absl::Status RedisConnection::Fail(const redisReply& error) {
  static constexpr std::array kPassing = {"LOADING", "BUSY", "CLUSTERDOWN", "TRYAGAIN"};
  const std::string_view text = TextOf(error);
  const bool will_pass =
      std::ranges::any_of(kPassing, [text](const char* word) { return text.starts_with(word); });
  return CloseWith(
      {will_pass ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition,
       Piece(text.substr(0, text.find(" script: ")))});
}

absl::Status RedisConnection::Open() {
  const HostAddresses& addresses = lookup_.Addresses();
  if (!addresses.ok()) return CloseWith(addresses.status());
  auto socket = RedisSocket::Connect(server_, *addresses, store_);
  if (!socket.ok()) return CloseWith(socket.status());
  reader_.reset(redisReaderCreate());
  if (reader_ == nullptr) return CloseWith(absl::UnavailableError("out of memory"));
  socket_ = *std::move(socket);
  if (!store_.user.empty() || !store_.password.empty()) {
    GRUVE_RETURN_IF_ERROR(Write(store_.user.empty()
                                    ? RedisCommand::Of({"AUTH", store_.password})
                                    : RedisCommand::Of({"AUTH", store_.user, store_.password})));
    GRUVE_ASSIGN_OR_RETURN(const RedisReply reply, Read());
    // Sentinels often have no password although their primary has, and then refuse AUTH.
    if (reply->type == REDIS_REPLY_ERROR && role_ == Role::kData) return Fail(*reply);
  }
  if (store_.database == 0 || role_ == Role::kSentinel) return absl::OkStatus();
  return Ask(RedisCommand::Of({"SELECT", std::to_string(store_.database)})).status();
}

absl::Status RedisConnection::Write(const RedisCommand& command) {
  if (!is_open()) GRUVE_RETURN_IF_ERROR(Open());
  const absl::Status status = socket_->Write(command.bytes());
  return status.ok() ? status : CloseWith(status);
}

absl::StatusOr<RedisReply> RedisConnection::Read() {
  void* reply = nullptr;
  while (redisReaderGetReply(reader_.get(), &reply) == REDIS_OK) {
    if (reply != nullptr) return RedisReply(static_cast<redisReply*>(reply), freeReplyObject);
    const absl::StatusOr<std::string_view> bytes = socket_->Read();
    if (!bytes.ok()) return CloseWith(bytes.status());
    if (redisReaderFeed(reader_.get(), bytes->data(), bytes->size()) != REDIS_OK) break;
  }
  return CloseWith(absl::UnavailableError(reader_->errstr));
}

absl::StatusOr<RedisReply> RedisConnection::Ask(const RedisCommand& command) {
  GRUVE_RETURN_IF_ERROR(Write(command));
  GRUVE_ASSIGN_OR_RETURN(RedisReply reply, Read());
  if (reply->type == REDIS_REPLY_ERROR) return Fail(*reply);
  return reply;
}

}  // namespace gruve
