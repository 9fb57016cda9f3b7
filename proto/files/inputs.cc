#include "gruve/files/inputs.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "gruve/files/csv_layout.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/io/csv_fields.h"
#include "gruve/io/npy.h"
#include "gruve/io/zip.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

bool FitsInType(double value, DataType type) {
  const bool whole = value == std::trunc(value);
  switch (type) {
    case DataType::kBool:
      return value == 0 || value == 1;
    case DataType::kUint8:
      return whole && value >= 0 && value < 256;
    case DataType::kInt16:
      return whole && value >= -0x1p15 && value < 0x1p15;
    case DataType::kInt32:
      return whole && value >= -0x1p31 && value < 0x1p31;
    case DataType::kInt64:
      return whole && value >= -0x1p63 && value < 0x1p63;
    default:
      // A value of this size or more rounds to float32's infinity.
      return !std::isfinite(value) || std::abs(value) < 0x1.ffffffp127;
  }
}

// Returns text such as `"x" holds 1.5 at [3,0]`.
std::string DescribeElement(const std::string& name, const Tensor& tensor, int64_t element,
                            double value) {
  Shape index = tensor.shape();
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    index[axis] = element % tensor.size(axis);
    element /= tensor.size(axis);
  }
  std::array<char, 32> digits{};
  char* const end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  return absl::StrCat(Quoted(name), " holds ", std::string(digits.data(), end), " at ",
                      ShapeToString(index));
}

// numpy.savez calls an array that is given no name "arr_0".
bool IsUnnamed(const NamedTensors& tensors, const TensorInfos& infos) {
  return tensors.size() == 1 && (tensors[0].name.empty() || tensors[0].name == "arr_0") &&
         FindInfo(infos, tensors[0].name) == nullptr;
}

// `role` is "input" or "state", for error messages.
absl::Status ConvertAll(NamedTensors& tensors, const TensorInfos& infos, const std::string& role) {
  for (auto& [name, tensor] : tensors) {
    const v1::TensorInfo* info = FindInfo(infos, name);
    if (info == nullptr) {
      return Invalid("the model has no ", role, " ", Quoted(name), ", expected ",
                     infos.empty() ? "none" : QuotedList(NamesOf(infos)));
    }
    GRUVE_ASSIGN_OR_RETURN(tensor, ConvertToModelType(*info, tensor));
  }
  return absl::OkStatus();
}

bool TakesOneTokenPerFrame(const v1::TensorInfo& input) {
  return input.has_time_axis() && input.type() != v1::DATA_TYPE_FLOAT32 && CsvColumns(input) == 1;
}

// `source` says where the names came from.
absl::Status CheckColumnCount(const char* source, int64_t count, const v1::TensorInfo& input) {
  const int64_t features = CsvColumns(input);
  if (count == 0 || features == 0 || count == features) return absl::OkStatus();
  return Invalid(source, " has ", count, count == 1 ? " name" : " names", ", but input ",
                 Quoted(input.name()), " ", AxesToString(input), " takes ", features, " a row");
}

// Returns whether `names` puts one of the model's named columns at a different index.
bool MovesAModelColumn(const std::vector<std::string>& names, const v1::ModelInfo& model) {
  for (int i = 0; i < model.columns_size(); ++i) {
    const auto found = std::ranges::find_if(names, [&](const std::string& name) {
      return absl::EqualsIgnoreCase(name, model.columns(i));
    });
    if (found != names.end() && found - names.begin() != i) return true;
  }
  return false;
}

absl::StatusOr<InputFile> ParseCsvInput(std::string_view bytes, const InputOptions& given,
                                        const v1::ModelInfo& model) {
  // FromFileBytes recognises unsupported formats by their first bytes, and names them in its error.
  constexpr size_t kMagicBytes = 64;
  const absl::Status foreign = FromFileBytes(bytes.substr(0, kMagicBytes)).status();
  if (absl::IsUnimplemented(foreign)) return foreign;

  InputFile file;
  GRUVE_ASSIGN_OR_RETURN(file.csv_input, SoleInput(model));
  GRUVE_ASSIGN_OR_RETURN(CsvOptions options, ChooseCsvOptions(given, model, file.notices));
  // A sequence of tokens may be written down a column or along one row.
  const bool tokens = TakesOneTokenPerFrame(*file.csv_input);
  if (tokens) options.width = 0;
  CsvReader reader(std::move(options));
  GRUVE_ASSIGN_OR_RETURN(Tensor table, reader.ReadAll(bytes));
  if (tokens && table.size(0) == 1) table = table.Transposed({1, 0});
  file.tensors = {{file.csv_input->name(), table}};
  file.times = reader.TakeTimes();
  for (std::string& notice : reader.TakeNotices()) file.notices.push_back(std::move(notice));
  return file;
}

absl::StatusOr<InputFile> ParseNumpyInputs(std::string_view bytes, const InputOptions& given,
                                           const v1::ModelInfo& model) {
  InputFile file;
  GRUVE_ASSIGN_OR_RETURN(file.tensors, FromFileBytes(bytes));
  if (!given.columns.empty() || given.missing != MissingFrames::kStop) {
    return Invalid("it is a NumPy file, but --columns and --missing are only for CSV");
  }
  if (IsUnnamed(file.tensors, model.inputs())) {
    GRUVE_ASSIGN_OR_RETURN(const v1::TensorInfo* sole, SoleInput(model));
    file.tensors[0].name = sole->name();
  }
  return file;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseColumnNames(std::string_view list) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string_view field : SplitFields(list, ',')) {
    const std::string& name = names.emplace_back(UnquotedText(field));
    if (name.empty()) return Invalid("--columns has an empty name");
    if (!seen.insert(absl::AsciiStrToLower(name)).second) {
      return Invalid("--columns has ", Quoted(name), " twice");
    }
  }
  return names;
}

absl::StatusOr<MissingFrames> ParseMissing(std::string_view word) {
  if (word == "stop") return MissingFrames::kStop;
  if (word == "skip") return MissingFrames::kSkip;
  if (word == "repeat") return MissingFrames::kRepeat;
  return Invalid("--missing is ", Quoted(word), ", expected stop, skip or repeat");
}

absl::StatusOr<InputFile> ParseInputs(std::string_view bytes, const InputOptions& given,
                                      const v1::ModelInfo& model) {
  const auto parse = IsZip(bytes) || IsNpy(bytes) ? ParseNumpyInputs : ParseCsvInput;
  GRUVE_ASSIGN_OR_RETURN(InputFile file, parse(bytes, given, model));
  TensorInfos infos = model.inputs();
  if (const Tensor* audio = FindTensor(file.tensors, "audio");
      audio != nullptr && model.has_audio()) {
    // Integers are not floats from -1 to 1, so they keep their type, for the model to judge.
    if (!IsFloating(audio->type())) infos[0].set_type(TypeToProto(audio->type()));
    if (infos[0].type() == v1::DATA_TYPE_UNSPECIFIED) {
      return Invalid("its samples are ", TypeName(audio->type()), ", expected floats or int16");
    }
  }
  if (given.sample_rate != 0) {
    GRUVE_ASSIGN_OR_RETURN(Tensor rate, CreateInts({1}, {given.sample_rate}));
    file.tensors.push_back({"sample_rate", std::move(rate)});
  }
  GRUVE_RETURN_IF_ERROR(ConvertAll(file.tensors, infos, "input"));
  return file;
}

absl::StatusOr<NamedTensors> ParseState(std::string_view bytes, const v1::ModelInfo& model) {
  GRUVE_ASSIGN_OR_RETURN(NamedTensors state, FromFileBytes(bytes));
  if (IsUnnamed(state, model.state())) {
    if (model.state_size() != 1) {
      return Invalid("it holds one unnamed array, expected an .npz file with ",
                     QuotedList(NamesOf(model.state())));
    }
    state[0].name = model.state(0).name();
  }
  GRUVE_RETURN_IF_ERROR(ConvertAll(state, model.state(), "state"));
  return state;
}

absl::StatusOr<Tensor> ConvertToModelType(const v1::TensorInfo& info, const Tensor& tensor) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromProto(info.type()));
  return ConvertChecked(info.name(), tensor, type);
}

absl::StatusOr<Tensor> ConvertChecked(const std::string& name, const Tensor& tensor,
                                      DataType type) {
  if (tensor.type() != type) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor wide, Packed(tensor, DataType::kFloat64));
    for (int64_t i = 0; i < wide.element_count(); ++i) {
      if (const double value = wide.data<double>()[i]; !FitsInType(value, type)) {
        return Invalid(DescribeElement(name, wide, i, value), ", but the model takes ",
                       TypeName(type));
      }
    }
  }
  return Packed(tensor, type);
}

absl::Status CheckFinite(const NamedTensor& input) {
  if (input.tensor.type() != DataType::kFloat32) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(input.tensor, DataType::kFloat32));
  for (int64_t i = 0; i < packed.element_count(); ++i) {
    if (const float value = packed.data<float>()[i]; !std::isfinite(value)) {
      return Invalid(DescribeElement(input.name, packed, i, value),
                     ", but a session takes no NaN or infinity");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const v1::TensorInfo*> SoleInput(const v1::ModelInfo& model) {
  const std::vector<std::string> required = NamesOf(
      model.inputs(), [](const auto& input) { return !input.optional() && !input.is_state(); });
  if (required.size() == 1) return FindInfo(model.inputs(), required[0]);
  const std::vector<std::string> timed =
      NamesOf(model.inputs(), [](const auto& input) { return input.has_time_axis(); });
  if (required.empty() && timed.size() == 1) return FindInfo(model.inputs(), timed[0]);
  return Invalid("one unnamed array is not enough for model ", Quoted(model.name()),
                 ": use an .npz file with ",
                 QuotedList(required.empty() ? NamesOf(model.inputs()) : required));
}

absl::Status CheckModelColumns(const v1::ModelInfo& model) {
  const absl::StatusOr<const v1::TensorInfo*> input = SoleInput(model);
  if (!input.ok()) return absl::OkStatus();
  return CheckColumnCount(R"("columns" in model.json)", model.columns_size(), **input);
}

absl::StatusOr<CsvOptions> ChooseCsvOptions(const InputOptions& given, const v1::ModelInfo& model,
                                            std::vector<std::string>& notices) {
  GRUVE_ASSIGN_OR_RETURN(const v1::TensorInfo* input, SoleInput(model));
  CsvOptions options = {.width = CsvColumns(*input),
                        .names = {model.columns().begin(), model.columns().end()},
                        .missing = given.missing};
  if (given.columns.empty()) {
    GRUVE_RETURN_IF_ERROR(CheckModelColumns(model));
    return options;
  }
  GRUVE_RETURN_IF_ERROR(CheckColumnCount("--columns", std::ssize(given.columns), *input));
  if (MovesAModelColumn(given.columns, model)) {
    notices.push_back("--columns overrides the order that the model has for its features: " +
                      QuotedList(options.names));
  }
  options.names = given.columns;
  options.needs_header = true;
  return options;
}

absl::Status LayOutWholeSequences(InputFile& file) {
  if (file.csv_input == nullptr) return absl::OkStatus();
  Tensor& table = file.tensors[0].tensor;
  GRUVE_ASSIGN_OR_RETURN(table, LayOutRows(*file.csv_input, table));
  return absl::OkStatus();
}

}  // namespace gruve
