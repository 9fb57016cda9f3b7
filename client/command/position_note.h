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
// to the user. It is removed once the session is durable at that position, so a leftover file means
// that a command failed or was killed. It is local so that it can reveal steps that the server
// lost.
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
