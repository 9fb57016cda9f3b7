// Reads sockets as gRPC does: after an edge-triggered poll, until the socket seems empty.

#include "gruve/transport/grpc/read_turns.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <future>

#include "gmock/gmock.h"
#include "gruve/transport/tcp/listening_sockets.h"

namespace gruve {
namespace {

std::pair<OwnedDescriptor, OwnedDescriptor> SocketPair(int type) {
  std::array<int, 2> ends{};
  EXPECT_EQ(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends.data()), 0);
  return {OwnedDescriptor(ends[0]), OwnedDescriptor(ends[1])};
}

// It offers the same datagram without end, by sending it again whenever it is read.
class EndlessSocket {
 public:
  explicit EndlessSocket(int poller) {
    std::tie(reader_, writer_) = SocketPair(SOCK_DGRAM);
    Send();
    epoll_event event = {EPOLLIN | EPOLLET, {.ptr = this}};
    EXPECT_EQ(epoll_ctl(poller, EPOLL_CTL_ADD, reader_.get(), &event), 0);
  }

  // Returns the number of bytes that came before the socket seemed empty, up to `most`.
  int64_t Read(int64_t most) {
    iovec part = {bytes_.data(), bytes_.size()};
    msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    int64_t total = 0;
    for (; total < most && recvmsg(reader_.get(), &message, 0) > 0; total += std::ssize(bytes_)) {
      Send();
    }
    return total;
  }

 private:
  void Send() { EXPECT_GT(send(writer_.get(), bytes_.data(), bytes_.size(), 0), 0); }

  std::array<char, 4096> bytes_{};
  OwnedDescriptor reader_;
  OwnedDescriptor writer_;
};

class TurnsOfSockets : public ::testing::Test {
 protected:
  static constexpr int64_t kTurn = 64 << 10;
  static constexpr int64_t kManyBytes = 8 * kTurn;

  EndlessSocket* Poll() {
    epoll_event event = {};
    if (epoll_wait(poller_.get(), &event, 1, 0) != 1) return nullptr;
    return static_cast<EndlessSocket*>(event.data.ptr);
  }

  OwnedDescriptor poller_{epoll_create1(0)};
  EndlessSocket first_{poller_.get()};
  int resumes_requested_ = 0;
  std::optional<ReadTurns> turns_{std::in_place, kTurn, [this] { ++resumes_requested_; }};
};

TEST_F(TurnsOfSockets, ASocketSeemsEmptyUntilItIsResumedAndIsThenReportedAgain) {
  for (int round = 1; round <= 3; ++round) {
    EXPECT_EQ(first_.Read(kManyBytes), kTurn);
    EXPECT_EQ(Poll(), &first_);
    EXPECT_EQ(first_.Read(kManyBytes), 0);
    EXPECT_EQ(Poll(), nullptr);
    EXPECT_EQ(resumes_requested_, round);
    turns_->Resume();
    EXPECT_EQ(Poll(), &first_);
  }
}

TEST_F(TurnsOfSockets, EachSocketHasAWholeTurn) {
  EndlessSocket second(poller_.get());
  EXPECT_EQ(first_.Read(kTurn / 2), kTurn / 2);
  EXPECT_EQ(second.Read(kManyBytes), kTurn);
  EXPECT_EQ(first_.Read(kManyBytes), kTurn);
  EXPECT_EQ(second.Read(kManyBytes), 0);
  EXPECT_EQ(resumes_requested_, 1);
}

TEST_F(TurnsOfSockets, NoSocketStaysPausedWhenTurnsEnd) {
  first_.Read(kManyBytes);
  EXPECT_EQ(Poll(), &first_);
  turns_.reset();
  EXPECT_EQ(Poll(), &first_);
  EXPECT_EQ(first_.Read(kManyBytes), kManyBytes);
}

TEST_F(TurnsOfSockets, OneReadFillsOnlyTheBuffersOfATurn) {
  const auto [reader, writer] = SocketPair(SOCK_STREAM);
  std::vector<char> bytes(kTurn + 1000);
  ASSERT_EQ(send(writer.get(), bytes.data(), bytes.size(), 0), bytes.size());
  std::array<iovec, 2> parts = {{{bytes.data(), kTurn}, {&bytes[kTurn], 1000}}};
  msghdr message = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  EXPECT_EQ(recvmsg(reader.get(), &message, 0), kTurn);
}

TEST_F(TurnsOfSockets, OtherThreadsReadWithoutALimit) {
  EXPECT_EQ(std::async(std::launch::async, [this] { return first_.Read(kManyBytes); }).get(),
            kManyBytes);
}

}  // namespace
}  // namespace gruve
