#include "gruve/client/command/position_note.h"

#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gruve/client/internal/address.h"

namespace gruve::command {
namespace {

struct SavedPosition {
  std::filesystem::path path;
  uint64_t position = 0;
  std::string server;
};

// Returns an empty path if the user has no such folder.
std::filesystem::path UserStateFolder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && state[0] == '/') return state;
  const char* home = std::getenv("HOME");
  if (home != nullptr && home[0] == '/') return std::filesystem::path(home) / ".local/state";
  return {};
}

std::vector<SavedPosition> ReadNotes(const std::filesystem::path& folder) {
  std::vector<SavedPosition> notes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    SavedPosition note = {.path = entry->path()};
    std::ifstream file(note.path);
    if (file >> note.position >> std::ws && std::getline(file, note.server)) {
      notes.push_back(std::move(note));
    }
  }
  return notes;
}

}  // namespace

PositionNote::PositionNote(std::string server, const std::string& model, const std::string& id)
    : server_(std::move(server)), folder_(UserStateFolder()) {
  // A hash is a safe name for a folder, and does not show the id to whoever can list it.
  const uint64_t hash = internal::PlacementScore("", model, id);
  if (!folder_.empty()) folder_ /= absl::StrCat("gruve/streams/", absl::Hex(hash));
}

std::optional<uint64_t> PositionNote::Find(std::optional<uint64_t> generation) const {
  for (const SavedPosition& note : ReadNotes(folder_)) {
    if (generation ? note.path.filename() == std::to_string(*generation) : note.server == server_) {
      return note.position;
    }
  }
  return std::nullopt;
}

bool PositionNote::Begin(uint64_t generation, uint64_t position) {
  if (folder_.empty()) return false;
  std::error_code ignored;
  for (const SavedPosition& note : ReadNotes(folder_)) {
    if (note.server == server_) std::filesystem::remove(note.path, ignored);
  }
  std::filesystem::create_directories(folder_, ignored);
  path_ = folder_ / std::to_string(generation);
  file_.open(path_);
  Update(position);
  return file_.good();
}

void PositionNote::Update(uint64_t position) {
  // Positions only grow, so the new line completely overwrites the old one.
  file_.seekp(0);
  file_ << absl::StrCat(position, " ", server_, "\n") << std::flush;
}

void PositionNote::Remove() {
  if (path_.empty()) return;
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
  // This fails, as it should, while the folder has a note for another server.
  std::filesystem::remove(folder_, ignored);
}

}  // namespace gruve::command
