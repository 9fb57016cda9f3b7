// Parses a Python pickle as data.
//
// A pickle is a program that imports names and calls them. This parser only records those names and
// calls as values, so the caller decides which of them mean something.

#ifndef GRUVE_IMPORT_TORCH_PICKLE_H_
#define GRUVE_IMPORT_TORCH_PICKLE_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve {

// Values may be shared and may form cycles, so a walk over them must bound its own work.
struct PickleValue {
  enum class Kind : uint8_t {
    // None, a float, bytes, a set, or an integer of over 64 bits. Only the last keeps its content,
    // as little-endian bytes in `text`.
    kOther,
    // An int or a bool.
    kInteger,
    kString,
    // A list or a tuple, with its elements in `items`.
    kSequence,
    kDict,
    // A name that Python would import.
    kGlobal,
    // What Python would get by calling callee() with arguments().
    kCall,
    // An object of the class callee(), which Python would make without calling the class.
    kInstance,
    // A reference to data outside the pickle. items[0] identifies that data.
    kPersistentId,
  };
  using List = std::span<const PickleValue* const>;

  // The number of `items` that a kCall or kInstance has before its entries.
  static constexpr size_t kObjectFields = 3;

  bool is_object() const { return kind == Kind::kCall || kind == Kind::kInstance; }
  bool IsString(std::string_view wanted) const { return kind == Kind::kString && text == wanted; }

  // These need is_object(). The state is what Python would pass to __setstate__, or else a kOther.
  const PickleValue& callee() const { return *items[0]; }
  List arguments() const { return items[1]->items; }
  const PickleValue& state() const { return *items[2]; }

  // Returns the keys and values, in turn, that were set on a dict or an object. Other kinds have
  // none.
  List entries() const;
  // Returns text such as "collections.OrderedDict", or "" unless this is a kGlobal.
  std::string GlobalName() const;

  Kind kind = Kind::kOther;
  // The levels of nesting below this value. Each item counts with the depth that it had when added.
  int depth = 0;
  int64_t integer = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
};

// Owns the values of one pickle.
class Pickle {
 public:
  static constexpr int64_t kMaxBytes = int64_t{128} << 20;
  static constexpr int64_t kMaxInstructions = int64_t{1} << 22;
  static constexpr int64_t kMaxValues = int64_t{1} << 21;
  static constexpr int kMaxDepth = 1000;
  static constexpr size_t kMaxNameBytes = 1024;

  // Parses the pickle at the front of `bytes`, in protocol 2 to 5, and removes it from them. The
  // result points into those bytes, which must outlive it.
  static absl::StatusOr<Pickle> Consume(std::string_view& bytes);

  // Values point to each other, so they can be moved together but not copied.
  Pickle(Pickle&&) =
      default;  // NOLINT(performance-noexcept-move-constructor): a deque's may throw.

  const PickleValue& root() const { return *root_; }
  // Includes the values that root() does not reach.
  const std::deque<PickleValue>& values() const { return values_; }

 private:
  Pickle() = default;

  std::deque<PickleValue> values_;
  const PickleValue* root_ = nullptr;
};

}  // namespace gruve

#endif  // GRUVE_IMPORT_TORCH_PICKLE_H_
