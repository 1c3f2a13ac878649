#include "analysis/views.h"

namespace anytile::analysis {

using ir::Opcode;

View resolve_view(const Dataflow& dataflow, ir::Value view) {
  const ir::Op& op = *dataflow.definition(view);
  const ir::Type& type = dataflow.function().type(view);
  if (op.code != Opcode::MakeTensorView) {
    const View tensor = resolve_view(dataflow, op.operands[0]);
    View partition{tensor.base, {}, tensor.scalar, type.padding_bits()};
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const ViewAxis& along = tensor.axes[type.order[axis]];
      partition.axes.push_back({along.extent, along.stride, type.shape[axis],
                                (type.steps.empty() ? type.shape : type.steps)[axis]});
    }
    return partition;
  }
  auto next_dynamic = op.list().begin();
  const auto dimension = [&](int64_t n) {
    return n == ir::kDynamic ? Dimension{*next_dynamic++} : Dimension{{}, n};
  };
  View tensor{op.operands[0], std::vector<ViewAxis>(type.extents.size()), type.scalar()};
  for (size_t axis = 0; axis < tensor.axes.size(); ++axis)
    tensor.axes[axis].extent = dimension(type.extents[axis]);
  for (size_t axis = 0; axis < tensor.axes.size(); ++axis)
    tensor.axes[axis].stride = dimension(type.strides[axis]);
  return tensor;
}

View accessed_view(const Dataflow& dataflow, const ir::Op& access) {
  View view = resolve_view(dataflow, accessed_location(access));
  for (size_t axis = 0; axis < view.axes.size(); ++axis) view.axes[axis].index = access.list()[axis];
  return view;
}

ir::Value accessed_location(const ir::Op& access) {
  return access.operands[access.code == Opcode::StoreView];
}

ir::Value accessed_tile(const ir::Op& access) {
  return access.family() == ir::Family::Read ? access.result()
                                             : access.operands[access.code != Opcode::StoreView];
}

ir::Value masked_result(const ir::Op& access) {
  // A masked compare-and-swap gives the value that it expected, as it does with NVIDIA's compiler.
  return access.code == Opcode::LoadPtr     ? access.operands[2]
         : access.code == Opcode::AtomicCas ? access.operands[1]
                                            : ir::Value{};
}

ir::Value access_mask(const ir::Op& access) {
  if (access.code == Opcode::PrefetchPtr) return {};
  return access.operands[access.code == Opcode::LoadPtr || access.code == Opcode::CopyPtr
                             ? 1
                             : access.operands.size() - 2];
}

}  // namespace anytile::analysis
