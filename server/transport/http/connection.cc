#include "gruve/transport/http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace gruve {

WebConnection::WebConnection(WebThread& thread, std::unique_ptr<ByteStream> stream)
    : thread_(thread),
      core_(thread.services.core),
      stream_(std::move(stream)),
      list_entry_(thread.connections.insert(thread.connections.end(), this)) {}

void WebConnection::CheckTime(TimePoint now) {
  AbortIfStalled(now, kMaxIdleTime);
  if (now < deadline_ || is_aborted_) return;
  deadline_ = TimePoint::max();
  OnDeadline();
}

void WebConnection::AbortIfStalled(TimePoint now, std::chrono::seconds limit) {
  if (stream_ != nullptr && stream_->writing_since() < now - limit) Abort();
}

void WebConnection::Abort() {
  is_aborted_ = true;
  if (stream_ != nullptr) stream_->Abort();
}

TimePoint WebConnection::DeadlineOfUpload(TimePoint start, int64_t bytes_so_far) {
  constexpr int64_t kMinBytesInSecond = 4 << 10;
  return std::min<TimePoint>(
      start + kPatience + std::chrono::seconds(bytes_so_far / kMinBytesInSecond),
      ByteStream::Clock::now() + kMaxIdleTime);
}

absl::Status WebConnection::CheckClientIsThere() const {
  return is_aborted_ ? absl::CancelledError("the client has gone") : absl::OkStatus();
}

void WebConnection::PostAfter(std::chrono::nanoseconds delay, absl::AnyInvocable<void()> task) {
  if (delay.count() <= 0) return asio::post(thread_.io, std::move(task));
  asio::post(thread_.io, [&io = thread_.io, delay, task = std::move(task)]() mutable {
    auto timer = std::make_unique<asio::steady_timer>(io, delay);
    asio::steady_timer& waiting = *timer;
    waiting.async_wait([timer = std::move(timer),
                        task = std::move(task)](ErrorCode /*error*/) mutable { task(); });
  });
}

}  // namespace gruve
