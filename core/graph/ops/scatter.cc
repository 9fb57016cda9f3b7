// Operators that address blocks by several indices at once.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"
#include "gruve/graph/trace.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Blocks of a packed tensor, each chosen by `depth` indices of its outer axes.
struct IndexedBlocks {
  Value indices;
  Dims data;
  int depth = 0;
  // The shape of all the blocks together.
  Shape shape;

  int64_t block_size() const { return data.CountBetween(depth, data.rank()); }

  // Calls visit(offset in the data, offset among the blocks), in elements, until one fails.
  template <typename Visit>
  absl::Status ForEach(const int64_t* tuples, const Visit& visit) const {
    const int64_t count = indices.dims.CountBetween(0, indices.rank() - 1);
    const int64_t size = block_size();
    for (int64_t block = 0; block < count; ++block) {
      int64_t place = 0;
      for (int axis = 0; axis < depth; ++axis) {
        GRUVE_ASSIGN_OR_RETURN(const int64_t index, ResolveIndex(*tuples++, data.size(axis)));
        place = place * data.size(axis) + index;
      }
      if (size > 0) GRUVE_RETURN_IF_ERROR(visit(place * size, block * size));
    }
    return absl::OkStatus();
  }
};

absl::StatusOr<IndexedBlocks> ReadIndexedBlocks(OpContext& context) {
  IndexedBlocks blocks = {.data = context.input(0).dims};
  GRUVE_ASSIGN_OR_RETURN(blocks.indices, context.PackedIndices(1));
  blocks.shape = blocks.indices.shape();
  if (blocks.shape.empty() || blocks.shape.back() > blocks.data.rank()) {
    return Invalid("its indices have shape ", ShapeToString(blocks.shape), ", which does not fit ",
                   ShapeToString(blocks.data.Sizes()));
  }
  blocks.depth = static_cast<int>(blocks.shape.back());
  blocks.shape.pop_back();
  for (int axis = blocks.depth; axis < blocks.data.rank(); ++axis) {
    blocks.shape.push_back(blocks.data.size(axis));
  }
  return blocks;
}

// Returns the length of the runs of `value` that are contiguous in memory.
int64_t AdjacentCount(const Value& value) {
  int64_t count = 1;
  for (int axis = value.rank() - 1; axis >= 0; --axis) {
    if (value.size(axis) != 1 && value.dims.stride(axis) != count) break;
    count *= value.size(axis);
  }
  return count;
}

// Returns the offset of element number `index`, counted in row-major order.
int64_t OffsetOf(const Dims& dims, int64_t index) {
  int64_t offset = 0;
  for (int axis = dims.rank() - 1; axis >= 0; index /= dims.size(axis--)) {
    offset += index % dims.size(axis) * dims.stride(axis);
  }
  return offset;
}

// Scatters to constant indices. Exporters list every element of a slice, so neighbours are merged
// into one copy.
absl::Status EmitConstantScatter(OpContext& context, const IndexedBlocks& blocks,
                                 const Value& out) {
  constexpr int64_t kMinRun = 16;
  struct ElementRun {
    int64_t to;
    int64_t from;
    int64_t count;
  };
  Value updates = context.input(2);
  if (AdjacentCount(updates) < kMinRun) {
    GRUVE_ASSIGN_OR_RETURN(updates, context.Packed(updates));
  }
  const int64_t adjacent = AdjacentCount(updates);
  const int64_t block_size = blocks.block_size();
  // Sizes in a trace are unbounded, so it checks the indices but lists no runs.
  const bool listed = !context.only_traced();
  std::vector<ElementRun> runs;
  GRUVE_RETURN_IF_ERROR(
      blocks.ForEach(blocks.indices.constant().data<int64_t>(), [&](int64_t to, int64_t first) {
        for (int64_t done = 0; listed && done < block_size;) {
          const int64_t within = (first + done) % adjacent;
          if (within == 0 || runs.back().to + runs.back().count != to + done) {
            runs.push_back({to + done, OffsetOf(updates.dims, first + done), 0});
          }
          const int64_t count = std::min(block_size - done, adjacent - within);
          runs.back().count += count;
          done += count;
        }
        return absl::OkStatus();
      }));
  // Each copy that is not merged with others is a kernel of its own.
  constexpr size_t kMaxDeferredRuns = 256;
  if (context.defers_copies() && runs.size() <= kMaxDeferredRuns) {
    for (const ElementRun& run : runs) {
      GRUVE_RETURN_IF_ERROR(context.EmitCopy(updates.View(Dims::Of(run.count), run.from),
                                             out.View(Dims::Of(run.count), run.to)));
    }
    return absl::OkStatus();
  }
  runs.shrink_to_fit();
  GRUVE_RETURN_IF_ERROR(
      context.AddHeldBytes(static_cast<int64_t>(runs.size() * sizeof(ElementRun))));
  return context.Emit(
      [runs = std::move(runs), updates, out, bytes = ElementBytes(out.type)](const Rows& rows) {
        for (int64_t row = 0; row < rows.count(); ++row) {
          const std::byte* from = rows.Data(updates, row);
          std::byte* to = rows.Data(out, row);
          for (const ElementRun& run : runs) {
            std::memcpy(to + run.to * bytes, from + run.from * bytes, run.count * bytes);
          }
        }
        return absl::OkStatus();
      },
      static_cast<double>(updates.element_count()));
}

absl::Status ReplaceBlock(const Tensor& /*old*/, const Tensor& update, const Tensor& out) {
  std::memcpy(out.data(), update.data(), out.byte_count());
  return absl::OkStatus();
}

absl::StatusOr<TensorArithmetic> ReadScatterReduction(const Attributes& attributes) {
  const std::pair<const char*, TensorArithmetic> known[] = {
      {"none", ReplaceBlock}, {"add", Add}, {"mul", Multiply}, {"max", Max}, {"min", Min}};
  const std::string reduction = attributes.String("reduction", "none");
  for (const auto& [name, combine] : known) {
    if (reduction == name) return combine;
  }
  return Unsupported("reduction=", Quoted(reduction), " is unsupported");
}

// Returns whether the tuples along axis `along` of constant indices differ only in their entry for
// `axis` of the data, which counts up from 0. An assignment to a slice of other axes has those.
bool CountsAlong(const IndexedBlocks& blocks, int along, int axis) {
  const Dims& dims = blocks.indices.dims;
  const int64_t size = dims.size(along);
  if (size != blocks.data.size(axis) || size < 2) return false;
  const int64_t stride = dims.CountBetween(along + 1, dims.rank());
  const int64_t* entries = blocks.indices.constant().data<int64_t>();
  for (int64_t place = 0; place < dims.element_count(); ++place) {
    const int64_t index = place / stride % size;
    if (entries[place] !=
        (place % blocks.depth == axis ? index : entries[place - index * stride])) {
      return false;
    }
  }
  return true;
}

// An assignment to a range along one axis of a constant, as in `zeros[:, 1:] = x`, pads that axis.
void DeclareScatterAsPad(OpContext& context, const IndexedBlocks& blocks) {
  const Value& data = context.input(0);
  const Dims& updates = context.input(2).dims;
  if (!context.only_traced() || !blocks.indices.is_constant() || !data.is_constant() ||
      data.type != DataType::kFloat32 || blocks.indices.rank() - 1 != blocks.depth ||
      updates.element_count() == 0 || blocks.depth == 0) {
    return;
  }
  const Tensor distinct = DistinctElements(data);
  if (distinct.element_count() != 1 || !std::isfinite(*distinct.data<float>())) return;
  const int64_t* entries = blocks.indices.constant().data<int64_t>();
  for (int64_t place = 0; place < blocks.indices.element_count(); ++place) {
    const int axis = static_cast<int>(place % blocks.depth);
    const int64_t index =
        place / blocks.depth / updates.CountBetween(axis + 1, blocks.depth) % updates.size(axis);
    if (entries[axis] < 0 || entries[place] != entries[axis] + index) return;
  }
  for (int axis = 0; axis < blocks.depth; ++axis) {
    if (updates.size(axis) == data.size(axis) ||
        !updates.Without(axis).Conforms(data.dims.Without(axis)))
      continue;
    context.DeclareAxis({.input = 2,
                         .axis = axis,
                         .kind = AxisUse::Kind::kStrided,
                         .output_axis = axis,
                         .before = entries[axis],
                         .after = data.size(axis) - updates.size(axis) - entries[axis],
                         .fill = *distinct.data<float>(),
                         .reason = "assigns to a range of frames"});
  }
}

void DeclareScatterAxes(OpContext& context, const IndexedBlocks& blocks) {
  const int rank = blocks.data.rank();
  const int listed = blocks.indices.rank() - 1;
  context.KeepAxes(0, blocks.depth, rank);
  context.KeepAxes(2, listed, listed + rank - blocks.depth, blocks.depth - listed);
  for (int axis = 0; axis < blocks.depth && blocks.indices.is_constant(); ++axis) {
    for (int along = 0; along < listed && context.only_traced(); ++along) {
      if (!CountsAlong(blocks, along, axis)) continue;
      context.KeepAxes(0, axis, axis + 1);
      context.KeepAxes(2, along, along + 1, axis - along);
    }
  }
}

absl::Status PlanScatterNd(OpContext& context) {
  const Value& data = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const TensorArithmetic combine,
                         ReadScatterReduction(context.attributes()));
  GRUVE_ASSIGN_OR_RETURN(const IndexedBlocks blocks, ReadIndexedBlocks(context));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, data.type));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(2, blocks.shape, "its input of updates"));
  DeclareScatterAxes(context, blocks);
  if (combine == ReplaceBlock) DeclareScatterAsPad(context, blocks);
  // Update the input in place if no later node reads it.
  Value out = data;
  if (!context.CanOverwrite(0)) {
    GRUVE_ASSIGN_OR_RETURN(out, context.NewTemporary(data.type, data.shape()));
    GRUVE_RETURN_IF_ERROR(context.EmitCopy(data, out));
  }
  GRUVE_RETURN_IF_ERROR(context.SetOutput(0, out));
  if (blocks.indices.is_constant() && blocks.depth > 0 && combine == ReplaceBlock) {
    return EmitConstantScatter(context, blocks, out);
  }
  GRUVE_ASSIGN_OR_RETURN(const Value updates, context.Packed(context.input(2)));
  return context.Emit(
      [=, block = Dims::Of(blocks.block_size())](const Rows& rows) {
        for (int64_t row = 0; row < rows.count(); ++row) {
          const Tensor target = rows[out].At(row);
          const Tensor source = rows[updates].At(row);
          GRUVE_RETURN_IF_ERROR(blocks.ForEach(
              rows.Data<int64_t>(blocks.indices, row), [&](int64_t to, int64_t from) {
                const Tensor place = target.View(block, to);
                return combine(place, source.View(block, from), place);
              }));
        }
        return absl::OkStatus();
      },
      static_cast<double>(updates.element_count()));
}

absl::Status PlanGatherNd(OpContext& context) {
  if (context.attributes().Int("batch_dims", 0) != 0) {
    return Unsupported("batch_dims other than 0 is unsupported");
  }
  GRUVE_ASSIGN_OR_RETURN(const IndexedBlocks blocks, ReadIndexedBlocks(context));
  GRUVE_ASSIGN_OR_RETURN(const Value data, context.Packed(context.input(0)));
  GRUVE_ASSIGN_OR_RETURN(const Value out, context.NewOutput(0, data.type, blocks.shape));
  context.KeepAxes(0, blocks.depth, data.rank(), out.rank() - data.rank());
  context.KeepAxes(1, 0, blocks.indices.rank() - 1);
  return context.Emit([=, bytes = ElementBytes(data.type)](const Rows& rows) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      GRUVE_RETURN_IF_ERROR(
          blocks.ForEach(rows.Data<int64_t>(blocks.indices, row), [&](int64_t from, int64_t to) {
            std::memcpy(rows.Data(out, row) + to * bytes, rows.Data(data, row) + from * bytes,
                        blocks.block_size() * bytes);
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  });
}

}  // namespace

constexpr std::initializer_list<Operator> kScatterOperators = {
    {"ScatterND", PlanScatterNd, 3, 3, "reduction:s", {}, /*moved_inputs=*/{0, 2}},
    {"GatherND", PlanGatherNd, 2, 2, "batch_dims:i"},
};

}  // namespace gruve
