#ifndef GRUVE_TESTS_SERVER_MESSAGES_H_
#define GRUVE_TESTS_SERVER_MESSAGES_H_

#include <optional>
#include <string>

#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"

namespace gruve {

template <typename Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

template <typename Message>
Message FromWire(const std::optional<std::string>& bytes) {
  Message message;
  EXPECT_TRUE(bytes && message.ParseFromString(*bytes));
  return message;
}

}  // namespace gruve

#endif  // GRUVE_TESTS_SERVER_MESSAGES_H_
