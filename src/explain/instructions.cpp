#include "explain/instructions.h"

#include "gpu/layout/warp_mma.h"

namespace anytile::explain {
namespace {

using namespace gpu;
using fmt::format;
using Kind = Instruction::Kind;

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

Instruction access_of(const analysis::Dataflow& program, const Op& op, const Vocabulary& words) {
  const bool is_store = op.code == Opcode::Store;
  const int64_t bytes = op.attrs.get(Attr::Width) * program.function().type(op.operands[0]).element.bytes();
  const char* global = op.attrs.has(Attr::AtomicMode) ? "red.global"
                       : is_store                     ? words.global_store
                                                      : words.global_load;
  if (!op.operands[2]) return {global, Kind::Global, bytes};
  if (program.definition(op.operands[2])->attrs.flag(Attr::InWorkspace))
    return {format("{} in the workspace", global), Kind::Other, bytes};
  return {format("{}{}", is_store ? words.shared_store : words.shared_load,
                 is_store && op.operands[5] ? "::cluster" : ""),
          Kind::Other, bytes};
}

}  // namespace

std::optional<Instruction> instruction_of(const analysis::Dataflow& program, const Op& op,
                                          const Target& target) {
  const Vocabulary words = vocabulary_of(target.dialect);
  const std::string emulated = target.dialect == Dialect::OpenCl ? "emulated " : "";
  const auto scalar = op.attrs.get<ir::Scalar>(Attr::AType);
  const int64_t count = op.attrs.get(Attr::Count);
  switch (op.code) {
    case Opcode::Load:
    case Opcode::Store: return access_of(program, op, words);
    case Opcode::SendWord: return Instruction{"st.async", Kind::Other, 4};
    case Opcode::Shuffle: return Instruction{words.shuffle};
    case Opcode::Sync:
      if (is_sync(op, Sync::Cluster)) return Instruction{"barrier.cluster"};
      return is_sync(op, Sync::Barrier) ? std::optional(Instruction{words.barrier}) : std::nullopt;
    case Opcode::BulkLoad:
    case Opcode::BulkStore:
      return Instruction{format("cp.async.bulk.tensor (TMA){}",
                                op.attrs.flag(Attr::Multicast) ? " multicast to both CTAs" : ""),
                         Kind::Copy, ir::size_of(op.attrs.integers(Attr::Box)) * ir::byte_size(scalar)};
    // Each of the first lanes gives the address of a row of 16 bytes.
    case Opcode::StoreMatrices: return Instruction{"stmatrix.x4", Kind::Other, 16};
    case Opcode::LoadMatrices:
      return Instruction{
          format("{}ldmatrix.x{}{}", emulated, count, op.attrs.flag(Attr::Transposed) ? ".trans" : ""),
          Kind::Other, 16};
    case Opcode::CpAsync: return Instruction{emulated + "cp.async", Kind::Global, op.attrs.get(Attr::Bytes)};
    case Opcode::WarpMma:
      return Instruction{emulated + warp_mma_for(target.matrix_unit, scalar).value_or(WarpMma{}).name(),
                         Kind::Matrix};
    case Opcode::Wgmma:
      return Instruction{format("{}wgmma.m64n{}k{}{}", emulated, count, kWgmmaKBytes / ir::byte_size(scalar),
                                op.attrs.has(Attr::AMatrix) ? "" : " from registers"),
                         Kind::Matrix};
    default: return std::nullopt;
  }
}

}  // namespace anytile::explain
