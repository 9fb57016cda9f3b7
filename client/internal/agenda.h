#ifndef GRUVE_CLIENT_INTERNAL_AGENDA_H_
#define GRUVE_CLIENT_INTERNAL_AGENDA_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "gruve/client/internal/cursor.h"

namespace gruve::internal {

// Holds sessions until their time comes, and then hands all that are due to a function, on a thread
// that it starts when first needed. Safe from any thread.
class Agenda : public std::enable_shared_from_this<Agenda> {
 public:
  using Handler = std::function<void(const std::vector<std::shared_ptr<Cursor>>&)>;

  explicit Agenda(Handler handler) : handler_(std::move(handler)) {}

  // False once it is stopped.
  bool Add(const std::shared_ptr<Cursor>& cursor, Clock::time_point due);
  // Makes everything due, and ends the thread. The handler may call it, but cannot `wait`.
  void Stop(bool wait);

 private:
  void Run();

  const Handler handler_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, std::shared_ptr<Cursor>> waiting_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_AGENDA_H_
