#include "gruve/store/name_lookup.h"

#include <netdb.h>

#include <array>
#include <memory>
#include <thread>

#include "absl/strings/str_cat.h"

namespace gruve {

HostAddresses ResolveHost(const std::string& host) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot look up its name: ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(found, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text = {};
    getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    addresses.emplace_back(text.data());
  }
  return addresses;
}

const HostAddresses& NameLookup::Addresses() {
  std::chrono::milliseconds patience{0};
  if (!under_way_.valid()) {
    std::packaged_task<HostAddresses(const std::string&)> task(resolve_);
    under_way_ = task.get_future();
    // The thread is detached, so that a lookup that hangs cannot delay a shutdown either.
    std::thread(std::move(task), host_).detach();
    patience = std::chrono::milliseconds(100);
  }
  if (under_way_.wait_for(patience) == std::future_status::ready) {
    HostAddresses found = under_way_.get();
    if (found.ok() || !last_.ok()) last_ = std::move(found);
  }
  return last_;
}

}  // namespace gruve
