#include "gruve/graph/stream/state_format.h"

#include <algorithm>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {

// Each input has its rank and then its sizes, or -1 if it is absent.
absl::StatusOr<NamedTensor> FrameShapesPiece(const InputShapes& shapes) {
  std::vector<int64_t> numbers;
  for (const std::optional<Shape>& shape : shapes) {
    numbers.push_back(shape ? std::ssize(*shape) : -1);
    if (shape) numbers.insert(numbers.end(), shape->begin(), shape->end());
  }
  GRUVE_ASSIGN_OR_RETURN(
      Tensor piece,
      CopyOf(Tensor::Borrow(DataType::kInt64, Dims::Of(std::ssize(numbers)), numbers.data())));
  return NamedTensor{kFrameShapesPiece, std::move(piece)};
}

absl::StatusOr<InputShapes> ReadFrameShapes(const Tensor& piece, std::span<const Port> inputs) {
  // No request has to carry a frame of these shapes, so they need a limit of their own.
  constexpr int64_t kMaxElements = 1 << 24;
  const absl::Status wrong = Invalid("state ", Quoted(kFrameShapesPiece), " is not of this model");
  GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(piece, DataType::kInt64));
  std::span<const int64_t> rest = packed.values<const int64_t>();
  InputShapes shapes(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (rest.empty()) return wrong;
    const int64_t rank = rest.front();
    rest = rest.subspan(1);
    if (rank == -1 && inputs[index].if_omitted != Port::IfOmitted::kRefuse) continue;
    if (rank != std::ssize(*inputs[index].axes) || rank > std::ssize(rest)) return wrong;
    const absl::StatusOr<Dims> dims =
        Dims::Packed(shapes[index].emplace(rest.begin(), rest.begin() + rank));
    if (!dims.ok() || dims->element_count() == 0 || dims->element_count() > kMaxElements)
      return wrong;
    rest = rest.subspan(rank);
  }
  return shapes;
}

absl::StatusOr<Tensor> Repeated(float fill, DataType type, const Shape& shape) {
  GRUVE_RETURN_IF_ERROR(Dims::Packed(shape).status());
  GRUVE_ASSIGN_OR_RETURN(Tensor one, Create({}, {fill}));
  GRUVE_ASSIGN_OR_RETURN(one, Packed(one, type));
  return one.View(one.dims().BroadcastTo(shape).value_or(Dims()));
}

absl::StatusOr<StateFormat> StateFormat::Of(std::span<const NamedTensor> initial,
                                            std::optional<std::vector<PlanInput>> step_inputs) {
  StateFormat format;
  format.step_inputs_ = std::move(step_inputs);
  int64_t end = 0;
  for (const auto& [name, tensor] : initial) {
    const int64_t alignment = ElementBytes(tensor.type());
    const int64_t offset = (end + alignment - 1) / alignment * alignment;
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(tensor.shape()));
    format.pieces_.push_back({name, tensor.type(), dims, offset, tensor.byte_count()});
    end = offset + tensor.byte_count();
    if (end > kMaxBytes)
      return TooLarge("a stream's state is above the limit of ", kMaxBytes, " bytes");
  }
  GRUVE_ASSIGN_OR_RETURN(format.initial_, Tensor::Allocate(DataType::kUint8, {end}));
  const NamedTensors views = format.Views(format.initial());
  for (size_t index = 0; index < views.size(); ++index) {
    GRUVE_RETURN_IF_ERROR(Copy(initial[index].tensor, views[index].tensor));
  }
  return format;
}

NamedTensors StateFormat::Views(const std::byte* state) const {
  NamedTensors views;
  for (const Piece& piece : pieces_) {
    views.push_back({piece.name, Tensor::Borrow(piece.type, piece.dims, state + piece.offset)});
  }
  return views;
}

absl::StatusOr<Tensor> StateFormat::Build(std::span<const NamedTensor> given) const {
  GRUVE_ASSIGN_OR_RETURN(Tensor state, CopyOf(initial_));
  const NamedTensors views = Views(state.data());
  for (const auto& [name, tensor] : given) {
    const Tensor* view = FindTensor(views, name);
    if (view == nullptr) {
      return Invalid("there is no state ", Quoted(name), "; the state is ", Describe());
    }
    if (FindTensor(given, name) != &tensor)
      return Invalid("state ", Quoted(name), " is given twice");
    if (tensor.type() != view->type() || !tensor.dims().Conforms(view->dims())) {
      return Invalid("state ", Quoted(name), " is ", tensor.Describe(), ", expected ",
                     view->Describe());
    }
    GRUVE_RETURN_IF_ERROR(Copy(tensor, *view));
  }
  return state;
}

bool StateFormat::IsFinite(const std::byte* state) const {
  return std::ranges::all_of(pieces_, [&](const Piece& piece) {
    return piece.type != DataType::kFloat32 ||
           AllFinite(
               {reinterpret_cast<const float*>(state + piece.offset), piece.bytes / sizeof(float)});
  });
}

bool StateFormat::HasShapesOf(const StateFormat& other) const {
  return this == &other ||
         std::ranges::equal(pieces_, other.pieces_, {}, &Piece::dims, &Piece::dims);
}

std::string StateFormat::Describe() const {
  std::string text;
  for (const Piece& piece : pieces_) {
    absl::StrAppend(&text, text.empty() ? "" : ", ", Quoted(piece.name), " ",
                    piece.dims.ToString());
  }
  return text.empty() ? "empty" : text;
}

}  // namespace gruve
