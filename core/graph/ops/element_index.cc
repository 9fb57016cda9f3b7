// GatherElements and ScatterElements, which have an index along one axis for each element.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/strided.h"

namespace gruve {
namespace {

// The elements of `data` that a node's second input chooses.
struct IndexedElements {
  Value indices;
  int axis = 0;
  // This view has the shape of the indices, and gives the element of `data` at index 0 of `axis`.
  Value firsts;
  int64_t size = 0;
  int64_t stride = 0;

  // Calls visit(element of the data, element of `other`) in the order of the indices, until one is
  // out of range. `other` has the shape of the indices and the type of the data.
  template <typename Visit>
  absl::Status ForEach(const Rows& rows, const Value& other, const Visit& visit) const {
    const std::array tensors = {rows[other], rows[indices], rows[firsts]};
    const int64_t bytes = ElementBytes(other.type);
    absl::Status status;
    const bool fits =
        ForEachRun<3>({tensors.data(), &tensors[1], &tensors[2]}, [&](const Run<3>& run) {
          for (int64_t i = 0; i < run.count && status.ok(); ++i) {
            const absl::StatusOr<int64_t> index = ResolveIndex(run.at<int64_t>(1, i), size);
            status = index.status();
            if (!index.ok()) return;
            visit(run.data[2] + (i * run.strides[2] + *index * stride) * bytes,
                  run.data[0] + i * run.strides[0] * bytes);
          }
        });
    return fits ? status : Invalid("its indices do not fit its input");
  }
};

// Also declares the axes along which all the node's inputs line up.
absl::StatusOr<IndexedElements> ReadIndexedElements(OpContext& context, const Value& data) {
  GRUVE_RETURN_IF_ERROR(context.ExpectRank(1, data.rank()));
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         ResolveAxis(context.attributes().Int("axis", 0), data.rank()));
  GRUVE_ASSIGN_OR_RETURN(const Value indices, context.PackedIndices(1));
  IndexedElements elements = {indices, axis, data, data.size(axis), data.dims.stride(axis)};
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis && indices.size(other) > data.size(other)) {
      return Invalid("its indices have shape ", ShapeToString(indices.shape()),
                     ", which does not fit ", ShapeToString(data.shape()));
    }
    elements.firsts.dims = elements.firsts.dims.With(other, indices.size(other),
                                                     other == axis ? 0 : data.dims.stride(other));
    if (other == axis || indices.size(other) != data.size(other)) continue;
    for (int input = 0; input < context.input_count(); ++input) {
      context.KeepAxes(input, other, other + 1);
    }
  }
  return elements;
}

absl::Status PlanGatherElements(OpContext& context) {
  const Value& data = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const IndexedElements elements, ReadIndexedElements(context, data));
  context.KeepAxes(1, elements.axis, elements.axis + 1);
  GRUVE_ASSIGN_OR_RETURN(const Value out,
                         context.NewOutput(0, data.type, elements.indices.shape()));
  return context.Emit([elements, out, bytes = ElementBytes(data.type)](const Rows& rows) {
    return elements.ForEach(
        rows, out, [&](const std::byte* from, std::byte* to) { std::memcpy(to, from, bytes); });
  });
}

enum class ElementReduction : uint8_t { kNone, kAdd, kMul, kMax, kMin };

// Arithmetic is in `Wide`, so that integers wrap. NaN spreads through a maximum or a minimum.
template <typename T, typename Wide>
void ReduceElement(ElementReduction reduction, std::byte* target, const std::byte* update) {
  T& held = *reinterpret_cast<T*>(target);
  const T given = *reinterpret_cast<const T*>(update);
  if (reduction == ElementReduction::kAdd) {
    held = static_cast<T>(static_cast<Wide>(held) + static_cast<Wide>(given));
  } else if (reduction == ElementReduction::kMul) {
    held = static_cast<T>(static_cast<Wide>(held) * static_cast<Wide>(given));
  } else if (std::isnan(given) ||
             (reduction == ElementReduction::kMax ? given > held : given < held)) {
    held = given;
  }
}

absl::Status PlanScatterElements(OpContext& context) {
  constexpr std::string_view kReductions[] = {"none", "add", "mul", "max", "min"};
  const std::string name = context.attributes().String("reduction", "none");
  const auto* found = std::ranges::find(kReductions, name);
  if (found == std::end(kReductions)) {
    return Unsupported("reduction=", Quoted(name), " is unsupported");
  }
  const auto reduction = static_cast<ElementReduction>(found - std::begin(kReductions));
  if (reduction != ElementReduction::kNone) GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  const Value& data = context.input(0);
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, data.type));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(2, context.input(1).shape(), "its input of updates"));
  GRUVE_ASSIGN_OR_RETURN(const Value out, context.NewOutput(0, data.type, data.shape()));
  GRUVE_ASSIGN_OR_RETURN(const IndexedElements elements, ReadIndexedElements(context, out));
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(data, out));
  return context.Emit(
      [elements, reduction, updates = context.input(2),
       bytes = ElementBytes(data.type)](const Rows& rows) {
        return elements.ForEach(rows, updates, [&](std::byte* target, const std::byte* update) {
          if (reduction == ElementReduction::kNone) {
            std::memcpy(target, update, bytes);
          } else if (updates.type == DataType::kFloat32) {
            ReduceElement<float, float>(reduction, target, update);
          } else if (updates.type == DataType::kInt32) {
            ReduceElement<int32_t, uint32_t>(reduction, target, update);
          } else {
            ReduceElement<int64_t, uint64_t>(reduction, target, update);
          }
        });
      },
      static_cast<double>(elements.indices.element_count()));
}

}  // namespace

constexpr std::initializer_list<Operator> kElementIndexOperators = {
    {"GatherElements", PlanGatherElements, 2, 2, "axis:i"},
    {"ScatterElements", PlanScatterElements, 3, 3, "axis:i reduction:s"},
    // This is the name of ScatterElements before opset 11.
    {"Scatter", PlanScatterElements, 3, 3, "axis:i"},
};

}  // namespace gruve
