#include "gruve/import/torch/pickle.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// The names are those of Python's pickletools.
enum class PickleOpcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

// Runs a pickle's instructions on a stack of PickleValues. Each helper records a failure in
// `status_` and returns a harmless result, and Run stops after that instruction.
class PickleParser {
 public:
  PickleParser(std::string_view bytes, std::deque<PickleValue>& values)
      : bytes_(bytes), values_(values), other_(&values.emplace_back()) {}

  absl::StatusOr<const PickleValue*> Run() {
    for (int64_t count = 0; count < Pickle::kMaxInstructions; ++count) {
      const size_t start = position_;
      const auto opcode = static_cast<PickleOpcode>(ReadUnsigned(1));
      const PickleValue* root = opcode == PickleOpcode::kStop ? Top() : nullptr;
      if (root == nullptr) Execute(opcode);
      if (!status_.ok()) return Within(absl::StrCat("byte ", start, " of its pickle"), status_);
      if (root != nullptr) return root;
    }
    return TooLarge("its pickle has over ", Pickle::kMaxInstructions, " instructions");
  }

  size_t position() const { return position_; }

 private:
  using Kind = PickleValue::Kind;

  void Execute(PickleOpcode opcode) {
    using enum PickleOpcode;
    switch (opcode) {
      case kProto:
        if (const uint64_t protocol = ReadUnsigned(1); protocol > 5) {
          status_.Update(Unsupported("it has protocol ", protocol, ", expected 2 to 5"));
        }
        return;
      case kFrame:
        ReadBytes(8);
        return;

      case kNone:
      case kEmptySet:
        return stack_.push_back(other_);
      case kBinFloat:
        return PushOther(8);
      case kShortBinBytes:
        return PushOther(ReadUnsigned(1));
      case kBinBytes:
        return PushOther(ReadUnsigned(4));
      case kBinBytes8:
      case kByteArray8:
        return PushOther(ReadUnsigned(8));
      case kNewFalse:
      case kNewTrue:
        return PushInteger(opcode == kNewTrue);
      case kBinInt1:
        return PushInteger(static_cast<int64_t>(ReadUnsigned(1)));
      case kBinInt2:
        return PushInteger(static_cast<int64_t>(ReadUnsigned(2)));
      case kBinInt:
        return PushSigned(4);
      case kLong1:
        return PushSigned(ReadUnsigned(1));
      case kLong4:
        return PushSigned(ReadUnsigned(4));
      case kInt:
        return PushDecimal();
      case kShortBinString:
      case kShortBinUnicode:
        return PushString(ReadBytes(ReadUnsigned(1)));
      case kBinString:
      case kBinUnicode:
        return PushString(ReadBytes(ReadUnsigned(4)));
      case kBinUnicode8:
        return PushString(ReadBytes(ReadUnsigned(8)));

      case kEmptyList:
      case kEmptyTuple:
        return Gather(Kind::kSequence, 0);
      case kTuple1:
        return Gather(Kind::kSequence, 1);
      case kTuple2:
        return Gather(Kind::kSequence, 2);
      case kTuple3:
        return Gather(Kind::kSequence, 3);
      case kTuple:
        return Gather(Kind::kSequence, PopMark());
      case kEmptyDict:
        return Gather(Kind::kDict, 0);
      case kFrozenSet:
        Pop(PopMark());
        return stack_.push_back(other_);
      case kAppend:
        return Append(1);
      case kAppends:
        return Append(PopMark());
      case kSetItem:
        return SetItems(2);
      case kSetItems:
        return SetItems(PopMark());

      case kGlobal:
        PushString(ReadLine());
        PushString(ReadLine());
        return GatherGlobal();
      case kStackGlobal:
        return GatherGlobal();
      case kReduce:
        return GatherObject(Kind::kCall);
      case kNewObjEx:
        // The keyword arguments are dropped.
        Pop(1);
        return GatherObject(Kind::kInstance);
      case kNewObj:
        return GatherObject(Kind::kInstance);
      case kBuild:
        return SetState();
      case kBinPersId:
        return Gather(Kind::kPersistentId, 1);

      case kMark:
        marks_.push_back(stack_.size());
        return CheckDepth(std::ssize(marks_));
      case kPop:
        Pop(1);
        return;
      case kPopMark:
      case kAddItems:
        Pop(PopMark());
        return;
      case kMemoize:
        return Remember(memo_.size());
      case kBinPut:
        return Remember(ReadUnsigned(1));
      case kLongBinPut:
        return Remember(ReadUnsigned(4));
      case kBinGet:
        return Recall(ReadUnsigned(1));
      case kLongBinGet:
        return Recall(ReadUnsigned(4));
      default:
        return Fail(absl::StrCat("opcode 0x", absl::Hex(static_cast<int>(opcode), absl::kZeroPad2),
                                 " is not one that torch.save writes in protocols 2 to 5"));
    }
  }

  void Fail(const std::string& why) { status_.Update(Invalid("it is damaged: ", why)); }

  void CheckDepth(int64_t depth) {
    if (depth <= Pickle::kMaxDepth) return;
    status_.Update(TooLarge("values nest over ", Pickle::kMaxDepth, " deep"));
  }

  std::string_view ReadBytes(uint64_t count) {
    if (count > bytes_.size() - position_) {
      status_.Update(Invalid("it is truncated"));
      return {};
    }
    if (position_ + count > Pickle::kMaxBytes) {
      status_.Update(TooLarge("it is longer than the limit of ", Pickle::kMaxBytes, " bytes"));
      return {};
    }
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  uint64_t ReadUnsigned(int byte_count) {
    uint64_t number = 0;
    const std::string_view bytes = ReadBytes(byte_count);
    if (!bytes.empty()) std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  std::string_view ReadLine() {
    const std::string_view line = ReadBytes(bytes_.substr(position_).find('\n'));
    ReadBytes(1);
    return line;
  }

  // Returns how many values lie above the innermost mark.
  size_t Available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue* Top() {
    if (Available() > 0) return stack_.back();
    Fail("an instruction lacks its operands");
    return other_;
  }

  std::vector<const PickleValue*> Pop(size_t count) {
    if (count > Available()) {
      Fail("an instruction lacks its operands");
      std::vector<const PickleValue*> placeholders(count, other_);
      return placeholders;
    }
    std::vector<const PickleValue*> values(stack_.end() - static_cast<int64_t>(count),
                                           stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  // Removes the innermost mark, and returns how many values were above it.
  size_t PopMark() {
    if (marks_.empty()) {
      Fail("an instruction lacks its mark");
      return 0;
    }
    const size_t count = Available();
    marks_.pop_back();
    return count;
  }

  PickleValue& Push(Kind kind) {
    if (std::ssize(values_) >= Pickle::kMaxValues) {
      status_.Update(TooLarge("it has over ", Pickle::kMaxValues, " values"));
    }
    stack_.push_back(&values_.emplace_back());
    stack_.back()->kind = kind;
    return *stack_.back();
  }

  void PushOther(uint64_t byte_count) {
    ReadBytes(byte_count);
    stack_.push_back(other_);
  }

  void PushString(std::string_view text) { Push(Kind::kString).text = text; }
  void PushInteger(int64_t number) { Push(Kind::kInteger).integer = number; }

  void PushSigned(uint64_t byte_count) {
    const std::string_view bytes = ReadBytes(byte_count);
    if (bytes.size() > sizeof(int64_t)) {
      Push(Kind::kOther).text = bytes;
      return;
    }
    if (bytes.empty()) return PushInteger(0);
    int64_t number = (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    PushInteger(number);
  }

  // Python 2 writes an int of over 32 bits as text.
  void PushDecimal() {
    int64_t number = 0;
    if (!absl::SimpleAtoi(Piece(ReadLine()), &number)) Fail("an integer cannot be read");
    PushInteger(number);
  }

  void Nest(PickleValue& outer, const PickleValue& inner) {
    outer.depth = std::max(outer.depth, inner.depth + 1);
    CheckDepth(outer.depth);
  }

  void AddItems(PickleValue& container, const std::vector<const PickleValue*>& items) {
    const auto deepest = std::ranges::max_element(items, {}, &PickleValue::depth);
    if (deepest != items.end()) Nest(container, **deepest);
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  // Replaces the top `count` values with one that holds them.
  void Gather(Kind kind, size_t count) {
    const std::vector<const PickleValue*> items = Pop(count);
    AddItems(Push(kind), items);
  }

  void GatherGlobal() {
    Gather(Kind::kGlobal, 2);
    for (const PickleValue* part : Top()->items) {
      if (part->kind == Kind::kString && part->text.size() <= Pickle::kMaxNameBytes) continue;
      Fail(absl::StrCat("a name is not a string of at most ", Pickle::kMaxNameBytes, " bytes"));
    }
  }

  void GatherObject(Kind kind) {
    if (Top()->kind != Kind::kSequence) return Fail("the arguments of a call are not a tuple");
    stack_.push_back(other_);
    Gather(kind, PickleValue::kObjectFields);
  }

  void SetState() {
    const PickleValue* state = Pop(1)[0];
    PickleValue& object = *Top();
    if (!object.is_object()) return Fail("state is set on what is not an object");
    object.items[PickleValue::kObjectFields - 1] = state;
    Nest(object, *state);
  }

  // The elements of an object, such as a deque, are dropped.
  void Append(size_t count) {
    const std::vector<const PickleValue*> items = Pop(count);
    PickleValue& list = *Top();
    if (list.kind == Kind::kSequence) return AddItems(list, items);
    if (!list.is_object()) Fail("elements are appended to what is not a list");
  }

  void SetItems(size_t count) {
    const std::vector<const PickleValue*> items = Pop(count);
    PickleValue& dict = *Top();
    if (count % 2 != 0) return Fail("a key has no value");
    if (dict.kind == Kind::kDict || dict.is_object()) return AddItems(dict, items);
    Fail("keys are set on what is not a dict");
  }

  void Remember(uint64_t index) {
    if (index >= Pickle::kMaxInstructions) return Fail("an index of the memo is out of range");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = Top();
  }

  void Recall(uint64_t index) {
    if (index < memo_.size() && memo_[index] != nullptr) return stack_.push_back(memo_[index]);
    Fail("it refers to a value that is not in the memo");
  }

  const std::string_view bytes_;
  std::deque<PickleValue>& values_;
  // All values whose content is dropped are this one, so that a long list of floats costs little.
  PickleValue* const other_;
  size_t position_ = 0;
  std::vector<PickleValue*> stack_;
  // The size of the stack at each open mark.
  std::vector<size_t> marks_;
  std::vector<PickleValue*> memo_;
  absl::Status status_;
};

}  // namespace

PickleValue::List PickleValue::entries() const {
  if (is_object()) return List(items).subspan(kObjectFields);
  return kind == Kind::kDict ? List(items) : List();
}

std::string PickleValue::GlobalName() const {
  if (kind != Kind::kGlobal) return "";
  return absl::StrCat(Piece(items[0]->text), ".", Piece(items[1]->text));
}

absl::StatusOr<Pickle> Pickle::Consume(std::string_view& bytes) {
  Pickle pickle;
  PickleParser parser(bytes, pickle.values_);
  GRUVE_ASSIGN_OR_RETURN(pickle.root_, parser.Run());
  bytes.remove_prefix(parser.position());
  return pickle;
}

}  // namespace gruve
