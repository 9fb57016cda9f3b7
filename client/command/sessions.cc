// `gruve sessions`, apart from export and import.

#include <algorithm>
#include <tuple>

#include "absl/strings/str_format.h"
#include "gruve/client/command/backend.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/terminal.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

absl::StatusOr<NamedTensors> ReadGivenState(const Client& client, const Arguments& arguments) {
  if (arguments.input.empty()) return NamedTensors();
  GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo model, DescribeServed(client, arguments.model));
  return ReadStateFile(arguments.input, model);
}

absl::StatusOr<Session> Attach(const Arguments& arguments) {
  return Connect(arguments).AttachSession(arguments.model, arguments.session);
}

absl::StatusOr<std::vector<v1::SessionInfo>> ListChosen(const Client& client,
                                                        const Arguments& arguments) {
  if (!arguments.all_owners && arguments.owner.empty()) return client.ListSessions(arguments.model);
  auto sessions = client.ListSessionsOf(arguments.owner, arguments.model);
  // The server cannot tell a misspelt name from that of a certificate, or of a revoked token.
  if (sessions.ok() && sessions->empty() && !arguments.owner.empty()) {
    PrintToStderr(
        absl::StrCat("found no session of owner ", Quoted(arguments.owner),
                     "; `gruve sessions list --all-owners` shows the owners that have some"));
  }
  return sessions;
}

absl::Status PrintId(const absl::StatusOr<Session>& session) {
  if (session.ok()) Print(Printable(session->id()) + "\n");
  return session.status();
}

}  // namespace

absl::Status ListSessions(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(std::vector<v1::SessionInfo> sessions,
                         ListChosen(Connect(arguments), arguments));
  std::ranges::sort(sessions, {}, [](const v1::SessionInfo& info) {
    return std::tie(info.owner(), info.model(), info.id());
  });
  if (arguments.json) {
    v1::ListSessionsResponse listing;
    listing.mutable_sessions()->Add(sessions.begin(), sessions.end());
    return PrintJson(listing, "sessions");
  }
  std::vector<Cells> rows = {{"MODEL", "ID", "POSITION", "STATE_BYTES", "IDLE_SECONDS"}};
  if (arguments.all_owners) rows[0].emplace_back("OWNER");
  for (const v1::SessionInfo& info : sessions) {
    rows.push_back({info.model(), info.id(), absl::StrCat(info.position()),
                    absl::StrCat(info.state_bytes()),
                    absl::StrFormat("%.1f", info.idle_seconds())});
    if (arguments.all_owners) rows.back().push_back(info.owner());
  }
  PrintColumns(rows);
  return absl::OkStatus();
}

absl::Status ShowSession(const Arguments& arguments) {
  const Client client = Connect(arguments);
  GRUVE_ASSIGN_OR_RETURN(const v1::SessionInfo info,
                         client.DescribeSession(arguments.model, arguments.session));
  if (arguments.json) return PrintJson(info);
  PrintColumns({
      {"Model", info.model()},
      {"Version", absl::StrCat(info.model_version())},
      {"Id", info.id()},
      {"Kind", KindName(info.kind())},
      {"Position", absl::StrCat(info.position())},
      {"Durable", info.has_durable_position() ? absl::StrCat("position ", info.durable_position())
                                              : "not stored"},
      {"Generation", absl::StrCat(info.generation())},
      {"State", absl::StrCat(info.state_bytes(), " bytes")},
      {"Idle", absl::StrFormat("%.1f s, and expires at %g s", info.idle_seconds(),
                               info.idle_timeout_seconds())},
  });
  return absl::OkStatus();
}

absl::Status OpenSession(const Arguments& arguments) {
  const Client client = Connect(arguments);
  SessionOptions options = {.idle_timeout = arguments.idle_timeout};
  GRUVE_ASSIGN_OR_RETURN(options.state, ReadGivenState(client, arguments));
  return PrintId(client.OpenSession(arguments.model, arguments.session, options));
}

absl::Status GetSessionState(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const Session session, Attach(arguments));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, session.GetState());
  TensorInfos infos;
  for (const NamedTensor& piece : state) infos.Add()->set_name(piece.name);
  GRUVE_ASSIGN_OR_RETURN(const Output output, Output::Prepare(arguments.output, infos));
  return WritePrivately(arguments.output, [&] { return output.Write(state); });
}

absl::Status SetSessionState(const Arguments& arguments) {
  const Client client = Connect(arguments);
  GRUVE_ASSIGN_OR_RETURN(Session session, client.AttachSession(arguments.model, arguments.session));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, ReadGivenState(client, arguments));
  return session.SetState(state);
}

absl::Status ResetSession(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(Session session, Attach(arguments));
  return session.Reset();
}

absl::Status ForkSession(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const Session session, Attach(arguments));
  return PrintId(session.Fork(arguments.new_session));
}

absl::Status CloseSessions(const Arguments& arguments) {
  const Client client = Connect(arguments);
  std::vector<std::string> ids = arguments.sessions;
  if (arguments.all_sessions) {
    GRUVE_ASSIGN_OR_RETURN(const std::vector<v1::SessionInfo> open, ListChosen(client, arguments));
    for (const v1::SessionInfo& info : open) ids.push_back(info.id());
    if (ids.empty()) return absl::NotFoundError("there is no such session to close");
  }
  return client.CloseSessions(arguments.model, ids, arguments.owner);
}

}  // namespace gruve::command
