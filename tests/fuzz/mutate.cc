#include "mutate.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "gruve/io/zip.h"
#include "nlohmann/json.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace gruve {
namespace {

using FuzzJson = nlohmann::json;

void ListValues(FuzzJson& value, std::vector<FuzzJson*>& values, int depth) {
  values.push_back(&value);
  if (!value.is_structured() || depth == 32) return;
  for (FuzzJson& child : value) ListValues(child, values, depth + 1);
}

void MutateText(std::string& text, FuzzRandom& random) {
  MutateBytes(text, random);
  std::erase_if(text, [](char c) { return c < ' ' || c > '~'; });
}

void MutateValue(FuzzJson& value, const FuzzJson& other, FuzzRandom& random) {
  if (random() % 4 == 0 || value.is_null()) {
    value = FuzzJson(other);
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_number()) {
    value = MutateNumber(value.is_number_integer() ? value.get<int64_t>() : 0, random);
  } else if (value.is_string()) {
    if (other.is_string()) value = FuzzJson(other);
    if (random() % 2 == 0) MutateText(value.get_ref<std::string&>(), random);
  } else if (!value.empty()) {
    const auto child = std::next(value.begin(), random() % value.size());
    const FuzzJson copy = *child;
    std::string key = value.is_object() ? child.key() : "";
    if (random() % 2 == 0) value.erase(child);
    if (random() % 2 == 0) return;
    MutateText(key, random);
    (value.is_object() ? value[key] : value.emplace_back()) = copy;
  }
}

void MutateJson(std::string& text, FuzzRandom& random) {
  FuzzJson json = FuzzJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded() || random() % 8 == 0) return MutateBytes(text, random);
  std::vector<FuzzJson*> values;
  ListValues(json, values, 0);
  FuzzJson& value = *AnyOf(values, random);
  MutateValue(value, *AnyOf(values, random), random);
  text = json.dump();
}

// Mutates bytes [start, start + size) and keeps their length, padding with spaces.
void MutateInPlace(std::string& bytes, size_t start, size_t size,
                   void (*mutate)(std::string&, FuzzRandom&), FuzzRandom& random) {
  std::string part = bytes.substr(start, size);
  size = part.size();
  mutate(part, random);
  part.resize(size, ' ');
  bytes.replace(start, size, part);
}

}  // namespace

int64_t MutateNumber(int64_t number, FuzzRandom& random) {
  constexpr int64_t kEdges[] = {255,       65536,           1 << 24,   INT32_MAX,     INT32_MIN,
                                1LL << 32, (1LL << 62) + 1, INT64_MAX, INT64_MIN + 1, INT64_MIN};
  if (random() % 4 == 0) return AnyOf(kEdges, random);
  const int64_t small = static_cast<int64_t>(random() % 7) - 2;
  return random() % 2 == 0 ? small : number % 100'000 + small;
}

void MutateBytes(std::string& bytes, FuzzRandom& /*random*/) {
  const size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

void MutateSafetensors(std::string& bytes, FuzzRandom& random) {
  uint64_t size = 0;
  if (bytes.size() < sizeof size) return MutateBytes(bytes, random);
  std::memcpy(&size, bytes.data(), sizeof size);
  std::string header = bytes.substr(sizeof size, size);
  MutateJson(header, random);
  bytes.replace(sizeof size, size, header);
  size = header.size();
  std::memcpy(bytes.data(), &size, sizeof size);
}

// HDF5 is full of offsets, so nothing may move.
void MutateHdf5(std::string& bytes, FuzzRandom& random) {
  if (bytes.empty()) return MutateBytes(bytes, random);
  const size_t config = bytes.find("{\"class_name\"");
  if (config == std::string::npos || random() % 4 == 0) {
    return MutateInPlace(bytes, random() % bytes.size(), 64, MutateBytes, random);
  }
  const size_t end = bytes.find_last_of("} ", bytes.find('\0', config));
  MutateInPlace(bytes, config, end + 1 - config, MutateJson, random);
}

void MutateZip(std::string& bytes, FuzzRandom& random) {
  absl::StatusOr<ZipReader> reader = ZipReader::Open(bytes);
  if (!reader.ok() || reader->names().empty()) return MutateBytes(bytes, random);
  std::vector<ZipEntry> entries;
  for (const std::string& name : reader->names()) {
    entries.push_back({name, reader->Read(name).value_or("")});
  }
  ZipEntry* entry = &AnyOf(entries, random);
  for (ZipEntry& other : entries) {
    const bool is_config = other.name == "config.json" || other.name == "model.json";
    if (is_config && random() % 2 == 0) entry = &other;
    if (other.name.ends_with("/data.pkl") && random() % 4 != 0) entry = &other;
  }
  auto& [name, content] = *entry;
  if (random() % 16 == 0) {
    MutateText(name, random);
  } else if (name.ends_with(".json")) {
    MutateJson(content, random);
  } else if (name.ends_with(".onnx")) {
    MutateOnnx(content, random);
  } else if (name.ends_with(".safetensors")) {
    MutateSafetensors(content, random);
  } else if (name.ends_with(".pkl")) {
    MutatePickle(content, random);
  } else if (name.ends_with(".pt") || name.ends_with(".pth") || name.ends_with(".ckpt")) {
    MutateTorchFile(content, random);
  } else if (name.ends_with(".h5")) {
    MutateHdf5(content, random);
  } else if (name.ends_with(".npy") && random() % 2 == 0) {
    MutateInPlace(content, 0, 128, MutateBytes, random);
  } else {
    MutateBytes(content, random);
  }
  bytes = ToZip(entries).value_or(bytes);
}

}  // namespace gruve
