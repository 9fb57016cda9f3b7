// Feeds a session of the digits model that outlives this program and, if the server has a state
// store, the server too. Each run takes it on by a digit: example-resume [HOST:PORT[,HOST:PORT...]]

#include <iostream>

#include "gruve/client/client.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

absl::Status Resume(const gruve::Client& client) {
  absl::StatusOr<gruve::Session> session = client.AttachSession("digits", "resumed");
  if (absl::IsNotFound(session.status())) session = client.OpenSession("digits", "resumed");
  GRUVE_RETURN_IF_ERROR(session.status());
  for (int row = 0; row < 8; ++row) {
    GRUVE_RETURN_IF_ERROR(session->Step({{"pixels", *gruve::Random({1, 1, 8}, row)}}).status());
  }
  // Until the steps are stored, only this program could replay them.
  GRUVE_RETURN_IF_ERROR(session->Checkpoint());
  std::cout << "left at position " << session->position() << "\n";
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  constexpr gruve::ClientOptions kOptions = {.resume_timeout = std::chrono::seconds(30)};
  gruve::ClientExtras extras;
  extras.on_replay_buffer_full = [](const std::string& /*model*/, const std::string& id,
                                    const absl::Status& cause) {
    std::cerr << id << " waits for the state store: " << cause << "\n";
  };
  const absl::Status status =
      Resume(gruve::Client(argc > 1 ? argv[1] : gruve::kDefaultAddress, kOptions, extras));
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
