#include "gruve/monitor/http.h"

#include <array>
#include <memory>

#include "absl/strings/str_replace.h"
#include "civetweb.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// It takes every request, so none reaches CivetWeb's files or scripts.
int AnswerHttpRequest(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& handler = *static_cast<const HttpHandler*>(request.user_data);
  const std::string_view method = request.request_method;
  const HttpReply reply = method == "GET" || method == "HEAD"
                              ? handler(request.local_uri != nullptr ? request.local_uri : "")
                              : HttpReply{405, "expected GET or HEAD\n"};
  std::string text = absl::StrCat(
      "HTTP/1.1 ", reply.status, " ", mg_get_response_code_text(connection, reply.status),
      "\r\nContent-Type: ", reply.content_type, "\r\nContent-Length: ", reply.body.size(),
      "\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n");
  if (method != "HEAD") text += reply.body;
  mg_write(connection, text.data(), text.size());
  return reply.status;
}

}  // namespace

absl::StatusOr<int> ServeHttp(const std::string& address, HttpHandler handler) {
  // To gRPC "[::]" means IPv4 as well, which CivetWeb spells "+".
  const std::string ports = absl::StrReplaceAll(address, {{"[::]:", "+"}});
  // A client that says nothing holds a thread until the time-out.
  std::array<const char*, 7> options = {"listening_ports",    ports.c_str(), "num_threads", "8",
                                        "request_timeout_ms", "2000",        nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = AnswerHttpRequest;
  callbacks.log_message = [](const mg_connection*, const char*) { return 1; };
  mg_init_library(0);
  auto kept = std::make_unique<HttpHandler>(std::move(handler));
  mg_context* context = mg_start(&callbacks, kept.get(), options.data());
  if (context == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen for HTTP on ", Quoted(address),
                     ": the port is in use or not permitted, or the host is not this machine"));
  }
  [[maybe_unused]] const HttpHandler* owned_by_context = kept.release();
  mg_server_port port{};
  mg_get_server_ports(context, 1, &port);
  return port.port;
}

}  // namespace gruve
