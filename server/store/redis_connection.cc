#include "gruve/store/redis_connection.h"

#include <cerrno>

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

absl::Status RedisConnection::Disconnect(absl::StatusCode code, std::string_view why) {
  std::string text(why);
  // Redis repeats the arguments of a command that it does not know.
  if (!address_.password.empty()) absl::StrReplaceAll({{address_.password, "***"}}, &text);
  context_.reset();
  return {code, absl::StrCat(address_.Describe(), ": ", text)};
}

absl::Status RedisConnection::Connect() {
  constexpr timeval kTimeout = {.tv_sec = 2};
  context_.reset(
      redisConnectWithTimeout(address_.server.host.c_str(), address_.server.port, kTimeout));
  if (context_ == nullptr) return Disconnect(absl::StatusCode::kUnavailable, "out of memory");
  if (context_->err != 0 || redisSetTimeout(context_.get(), kTimeout) != REDIS_OK) {
    return Disconnect(absl::StatusCode::kUnavailable, context_->errstr);
  }
  if (!address_.user.empty() || !address_.password.empty()) {
    const auto login = address_.user.empty()
                           ? RedisCommand::Of({"AUTH", address_.password})
                           : RedisCommand::Of({"AUTH", address_.user, address_.password});
    GRUVE_RETURN_IF_ERROR(Exchange(login).status());
  }
  if (address_.database == 0) return absl::OkStatus();
  return Exchange(RedisCommand::Of({"SELECT", std::to_string(address_.database)})).status();
}

absl::StatusOr<RedisConnection::Reply> RedisConnection::Exchange(const RedisCommand& command) {
  void* answer = nullptr;
  const std::string& bytes = command.bytes();
  if (redisAppendFormattedCommand(context_.get(), bytes.data(), bytes.size()) != REDIS_OK ||
      redisGetReply(context_.get(), &answer) != REDIS_OK) {
    const bool timed_out = context_->err == REDIS_ERR_IO && errno == EAGAIN;
    was_dropped_ = !timed_out;
    return Disconnect(absl::StatusCode::kUnavailable,
                      timed_out ? "it did not answer in time" : context_->errstr);
  }
  Reply reply(static_cast<redisReply*>(answer), freeReplyObject);
  if (reply->type != REDIS_REPLY_ERROR) return reply;
  // A new connection may reach another server, as after a failover.
  const std::string_view error = TextOf(*reply);
  return Disconnect(error.starts_with("LOADING") || error.starts_with("BUSY")
                        ? absl::StatusCode::kUnavailable
                        : absl::StatusCode::kFailedPrecondition,
                    error.substr(0, error.find(" script: ")));
}

absl::StatusOr<RedisConnection::Reply> RedisConnection::Send(const RedisCommand& command) {
  if (context_ != nullptr) {
    was_dropped_ = false;
    absl::StatusOr<Reply> reply = Exchange(command);
    // Redis may have restarted since the last command.
    if (!was_dropped_) return reply;
  }
  GRUVE_RETURN_IF_ERROR(Connect());
  return Exchange(command);
}

}  // namespace gruve
