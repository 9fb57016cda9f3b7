// Lets `gruve stream` notice that a session is not where the previous command left it.

#ifndef GRUVE_CLIENT_COMMAND_POSITION_NOTE_H_
#define GRUVE_CLIENT_COMMAND_POSITION_NOTE_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace gruve::command {

// A small file on this machine with the position up to which a session's outputs have been given
// to the user. It exists from a stream's start until the session is known to stay at that position,
// so one that is found was left by a command that failed or was killed. It is not kept on the
// server, because its purpose is to detect that the server has lost steps.
class PositionNote {
 public:
  // `server` is the address as the user gave it.
  PositionNote(std::string server, const std::string& model, const std::string& id);

  // Returns the position noted for this generation of the session, under any server address. If the
  // server does not know the session, pass no generation, to get any note for this address.
  std::optional<uint64_t> Find(std::optional<uint64_t> generation) const;

  // Replaces the session's earlier notes. Returns false if the note cannot be written.
  bool Begin(uint64_t generation, uint64_t position);
  void Update(uint64_t position);
  void Remove();

 private:
  const std::string server_;
  // It holds a file for each generation, since other servers may use the same model and id.
  std::filesystem::path folder_;
  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_POSITION_NOTE_H_
