#include "gruve/base/host_port.h"

#include <tuple>

#include "gtest/gtest.h"

namespace gruve {
namespace {

TEST(HostPort, ParsesNamesAndAddressesAndWritesThemBack) {
  const std::tuple<const char*, const char*, int> addresses[] = {
      {"localhost:0", "localhost", 0},           {"gruve_1.my-zone:8500", "gruve_1.my-zone", 8500},
      {"127.0.0.1:65535", "127.0.0.1", 65535},   {"[::1]:80", "::1", 80},
      {"[fe80::1%eth0]:80", "fe80::1%eth0", 80},
  };
  for (const auto& [text, host, port] : addresses) {
    const HostPort parsed = HostPort::Parse(text).value_or(HostPort());
    EXPECT_EQ(parsed.host, host);
    EXPECT_EQ(parsed.port, port);
    EXPECT_EQ(parsed.ToString(), text);
  }
}

TEST(HostPort, RefusesAnyOtherText) {
  for (const char* text :
       {"", "host", "host:", ":80", "host:65536", "host:-1", "host:+80", "host:80 ", "host:8x",
        "::1:80", "[::1]", "[::1:80", "[]:80", "a b:80", "http://host:80"}) {
    EXPECT_FALSE(HostPort::Parse(text).has_value()) << text;
  }
}

}  // namespace
}  // namespace gruve
