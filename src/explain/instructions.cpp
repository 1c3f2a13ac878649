#include "explain/instructions.h"

namespace anytile::explain {
namespace {

using namespace codegen::gpu;
using codegen::Dialect;
using fmt::format;
using Kind = Instruction::Kind;
using Found = std::optional<Instruction>;

struct Vocabulary {
  const char *global_load, *global_store, *shared_load, *shared_store, *shuffle, *barrier;
};

Vocabulary vocabulary_of(Dialect dialect) {
  if (dialect == Dialect::Cuda)
    return {"ld.global", "st.global", "ld.shared", "st.shared", "shfl.sync", "bar.sync"};
  if (dialect == Dialect::OpenCl)
    return {"global load", "global store", "local load", "local store", "emulated shuffle", "barrier"};
  return {"global_load", "global_store", "ds_read", "ds_write", "ds_bpermute", "s_barrier"};
}

struct Namer {
  const ThreadProgram& program;
  const codegen::Target& target;
  Vocabulary words = vocabulary_of(target.dialect);

  std::string emulated() const { return target.dialect == Dialect::OpenCl ? "emulated " : ""; }

  Found operator()(const auto& /*other*/) const { return {}; }

  Found operator()(const Access& access) const {
    const int64_t bytes = access.width * access.registers.element.bytes();
    const char* global = access.is_store ? words.global_store : words.global_load;
    if (!access.buffer) return Instruction{global, Kind::Global, bytes};
    if (program.buffers[*access.buffer].in_workspace)
      return Instruction{format("{} in the workspace", global), Kind::Other, bytes};
    return Instruction{format("{}{}", access.is_store ? words.shared_store : words.shared_load,
                              access.block.empty() ? "" : "::cluster"),
                       Kind::Other, bytes, access.lane_offsets};
  }

  Found operator()(const Shuffle& shuffle) const {
    return Instruction{.name = words.shuffle, .count = shuffle.to.count};
  }

  Found operator()(const Sync& sync) const {
    if (sync.kind != Sync::Kind::Block) return {};
    return Instruction{program.threads.blocks > 1 ? "barrier.cluster" : words.barrier};
  }

  Found operator()(const TensorCopy& copy) const {
    const codegen::TensorMapPlan& map = program.tensor_maps[copy.map];
    return Instruction{
        format("cp.async.bulk.tensor (TMA){}", copy.is_for_both ? " to both blocks of a pair" : ""),
        Kind::Copy, int64_t{map.box[0]} * map.box[1] * map.element_bytes};
  }

  Found operator()(const MatrixStore& store) const {
    return Instruction{"stmatrix.x4", Kind::Other, 16, store.lane_offsets};
  }

  Found operator()(const MatrixLoad& load) const {
    // Each of the first lanes names a row of 16 bytes.
    return Instruction{format("{}ldmatrix.x{}{}", emulated(), load.count, load.is_transposed ? ".trans" : ""),
                       Kind::Other, 16, load.lane_offsets};
  }

  Found operator()(const MatrixProduct& product) const {
    return Instruction{emulated() + product.instruction.name(), Kind::Matrix};
  }

  Found operator()(const AsyncCopy& copy) const {
    return Instruction{emulated() + "cp.async", Kind::Global, copy.bytes, copy.lane_offsets};
  }

  Found operator()(const Wgmma& product) const {
    return Instruction{format("{}wgmma.m64n{}k{}{}", emulated(), product.columns,
                              kWgmmaDepthBytes / ir::byte_size(product.types[0].scalar),
                              product.a_words.empty() ? "" : " from registers"),
                       Kind::Matrix};
  }
};

}  // namespace

Found instruction_of(const Statement& statement, const ThreadProgram& program,
                     const codegen::Target& target) {
  return std::visit(Namer{program, target}, statement.what);
}

}  // namespace anytile::explain
