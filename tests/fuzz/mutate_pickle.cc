// Mutates a pickle by whole instructions, so that the lengths of its strings stay right.

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include "gruve/io/zip.h"
#include "mutate.h"

namespace gruve {
namespace {

bool IsOneOf(char opcode, std::string_view opcodes) {
  return opcodes.find(opcode) != std::string_view::npos;
}

// Returns the size of the instruction that starts `bytes`. It may be past their end.
size_t PickleInstructionSize(std::string_view bytes) {
  const char opcode = bytes[0];
  if (IsOneOf(opcode, "Khq\x80")) return 2;
  if (opcode == 'M') return 3;
  if (IsOneOf(opcode, "Jjr")) return 5;
  if (IsOneOf(opcode, "G\x95")) return 9;
  if (opcode == 'c') return std::min(bytes.find('\n', bytes.find('\n') + 1), bytes.size()) + 1;
  const size_t count_bytes = IsOneOf(opcode, "CU\x8a\x8c")     ? 1
                             : IsOneOf(opcode, "BTX\x8b")      ? 4
                             : IsOneOf(opcode, "\x8d\x8e\x96") ? 8
                                                               : 0;
  uint64_t count = 0;
  std::memcpy(&count, bytes.data() + 1, std::min(count_bytes, bytes.size() - 1));
  return 1 + count_bytes + std::min<uint64_t>(count, bytes.size());
}

template <typename Number>
std::string LittleEndianBytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

void MutateOperand(std::string& instruction, FuzzRandom& random) {
  if (instruction.size() >= 2 && IsOneOf(instruction[0], "JKM\x8a")) {
    instruction = "\x8a\x08" + LittleEndianBytes(MutateNumber(instruction[1] & 0xff, random));
  } else if (instruction.size() >= 5 && instruction[0] == 'X') {
    std::string text = instruction.substr(5);
    MutateBytes(text, random);
    instruction = "X" + LittleEndianBytes(static_cast<uint32_t>(text.size())) + text;
  } else {
    MutateBytes(instruction, random);
  }
}

}  // namespace

void MutatePickle(std::string& bytes, FuzzRandom& random) {
  std::vector<std::string> instructions;
  for (std::string_view rest = bytes; !rest.empty();) {
    instructions.emplace_back(rest.substr(0, PickleInstructionSize(rest)));
    rest.remove_prefix(instructions.back().size());
  }
  if (instructions.empty()) return MutateBytes(bytes, random);
  std::string& chosen = AnyOf(instructions, random);
  const std::string other = AnyOf(instructions, random);
  switch (random() % 8) {
    case 0:
      chosen.clear();
      break;
    case 1:
      chosen += other;
      break;
    case 2:
      chosen = other;
      break;
    case 3:
      // Any remembered value takes the place of this one, which also makes cycles.
      chosen += std::string("0h") + static_cast<char>(random() % 64);
      break;
    default:
      MutateOperand(chosen, random);
  }
  bytes.clear();
  for (const std::string& instruction : instructions) bytes += instruction;
}

void MutateTorchFile(std::string& bytes, FuzzRandom& random) {
  (IsZip(bytes) ? MutateZip : MutatePickle)(bytes, random);
}

}  // namespace gruve
