#include "gpu/ir/verifier.h"

#include "gpu/layout/mma_layouts.h"
#include "ir/type_rules.h"
#include "ir/verifier.h"

namespace anytile::gpu {
namespace {

using ir::require;
using Kind = ir::Type::Kind;

/// The kinds of an operation's operands and results, a letter each. The last operand's stands for the rest.
///
///   t tile    o tile or shared tile    s shared tile    v view         p pipeline    m tensor map
///   i i32     c i1                     a address        n any scalar   r registers   b buffer
///   x registers or buffer              ? anything
struct Signature {
  Opcode code;
  std::string_view operands, results;
};

constexpr std::array kSignatures{
    Signature{Opcode::Mma, "oot", "t"},
    Signature{Opcode::MmaWait, "t", ""},
    Signature{Opcode::ConvertLayout, "t", "t"},
    Signature{Opcode::AllocShared, "p", "s"},
    Signature{Opcode::Stage, "si", "s"},
    Signature{Opcode::SharedView, "s", "s"},
    Signature{Opcode::SharedLoad, "s", "t"},
    Signature{Opcode::SharedStore, "ts", ""},
    Signature{Opcode::ProducerAcquire, "p", "i"},
    Signature{Opcode::ProducerCommit, "p", ""},
    Signature{Opcode::ConsumerWait, "p", "i"},
    Signature{Opcode::ConsumerRelease, "p", ""},
    Signature{Opcode::CopyView, "vsn", ""},
    Signature{Opcode::CopyPtr, "tts", ""},
    Signature{Opcode::PrefetchView, "vn", ""},
    Signature{Opcode::PrefetchPtr, "t", ""},
    Signature{Opcode::TensorMap, "vp", "m"},
    Signature{Opcode::TmaLoad, "msci", ""},
    Signature{Opcode::TmaStore, "tmi", ""},
    Signature{Opcode::WarpSpecialize, "", ""},
    Signature{Opcode::Forward, "pi", "i"},
    Signature{Opcode::TileBlock, "", ""},
    Signature{Opcode::Special, "", "n"},
    Signature{Opcode::Sync, "?", ""},
    Signature{Opcode::Pipeline, "", "p"},
    Signature{Opcode::StageCount, "p", "i"},
    Signature{Opcode::ClaimTile, "i", "i"},
    Signature{Opcode::Roles, "c", ""},
    Signature{Opcode::Repeat, "", ""},
    Signature{Opcode::When, "c", ""},
    Signature{Opcode::Registers, "", "r"},
    Signature{Opcode::Get, "ri", "n"},
    Signature{Opcode::Set, "rin", ""},
    Signature{Opcode::Pin, "r", ""},
    Signature{Opcode::MapBits, "i", "i"},
    Signature{Opcode::Shuffle, "ni", "n"},
    Signature{Opcode::PackPair, "nn", "i"},
    Signature{Opcode::Packed, "i", "i"},
    Signature{Opcode::Buffer, "p", "b"},
    Signature{Opcode::Load, "ribnc", ""},
    Signature{Opcode::Store, "ribnci", ""},
    Signature{Opcode::SendWord, "ibiib", ""},
    Signature{Opcode::LoadMatrices, "ribi", ""},
    Signature{Opcode::StoreMatrices, "ribi", ""},
    Signature{Opcode::CpAsync, "biai", ""},
    Signature{Opcode::Prefetch, "a", ""},
    Signature{Opcode::Mbarrier, "bii", ""},
    Signature{Opcode::HostMap, "an", "m"},
    Signature{Opcode::DeviceMap, "bi", "m"},
    Signature{Opcode::BuildMap, "ban", ""},
    Signature{Opcode::PublishMap, "mb", ""},
    Signature{Opcode::PrefetchMap, "m", ""},
    Signature{Opcode::BulkLoad, "mbibi", ""},
    Signature{Opcode::BulkStore, "mbi", ""},
    Signature{Opcode::ClaimSlot, "", "i"},
    Signature{Opcode::UseSlot, "i", ""},
    Signature{Opcode::ReleaseSlot, "i", ""},
    Signature{Opcode::Wgmma, "rixibi", ""},
    Signature{Opcode::WarpMma, "ririri", ""},
};

bool is_of_kind(const ir::Type& type, char letter) {
  switch (letter) {
    case 't': return type.is_tile();
    case 'o': return type.is_tile() || type.is_shared();
    case 's': return type.is_shared();
    case 'v': return type.kind == Kind::PartitionView;
    case 'p': return type.kind == Kind::Pipeline;
    case 'm': return type.kind == Kind::TensorMap;
    case 'i': return type == i32_type();
    case 'c': return type == ir::Type::tile(Scalar::I1);
    case 'a': return is_scalar(type) && type.element.is_pointer;
    case 'n': return is_scalar(type);
    case 'r': return type.kind == Kind::Registers;
    case 'b': return type.kind == Kind::Buffer;
    case 'x': return type.kind == Kind::Registers || type.kind == Kind::Buffer;
    default: return true;
  }
}

bool same_tile(const ir::Type& a, const ir::Type& b) { return a.element == b.element && a.shape == b.shape; }

/// Those of an operation of the GPU's own.
void check_own_types(const ir::Function& kernel, const Op& op) {
  const Signature& signature = *std::ranges::find(kSignatures, op.code, &Signature::code);
  const auto fit = [&](std::span<const Value> values, std::string_view letters) {
    for (size_t i = 0; i < values.size(); ++i)
      if (values[i] && !is_of_kind(kernel.type(values[i]), letters[std::min(i, letters.size() - 1)]))
        return false;
    return true;
  };
  require(op.results.size() == signature.results.size() && fit(op.results, signature.results) &&
              fit(op.operands, signature.operands),
          op, "has an operand or a result of the wrong kind");
  const auto operand = [&](size_t i) -> const ir::Type& { return kernel.type(op.operands[i]); };
  const auto agree = [&](bool condition) { require(condition, op, "has types that do not agree"); };
  switch (op.code) {
    case Opcode::Mma: {
      const ir::Shape &a = operand(0).shape, &b = operand(1).shape, &c = operand(2).shape;
      agree(c.size() >= 2 && a.size() == c.size() && b.size() == c.size() &&
            same_tile(operand(2), kernel.type(op.result())));
      return agree(a.back() == b.end()[-2] && a.end()[-2] == c.end()[-2] && b.back() == c.back());
    }
    case Opcode::ConvertLayout:
    case Opcode::Stage:
    case Opcode::SharedLoad:
    case Opcode::Shuffle: return agree(same_tile(operand(0), kernel.type(op.result())));
    case Opcode::SharedStore: return agree(same_tile(operand(0), operand(1)));
    case Opcode::SharedView:
      return agree(bytes_of(kernel.type(op.result())) <= bytes_of(operand(0)) ||
                   operand(0).element == kernel.type(op.result()).element);
    case Opcode::CopyView:
      return agree(operand(0).shape == operand(1).shape && op.list().size() == operand(0).rank());
    case Opcode::CopyPtr: return agree(operand(0).element.is_pointer && operand(0).shape == operand(2).shape);
    case Opcode::Get: return agree(operand(0).element == kernel.type(op.result()).element);
    case Opcode::Set: return agree(operand(0).element == operand(2).element);
    case Opcode::Load:
    case Opcode::Store: return agree(operand(3).element.is_pointer == !op.operands[2]);
    default: return;
  }
}

bool is_of_level(const ir::Function& kernel, const Op& op, ir::Level level) {
  if (level == ir::Level::Scheduled) return op.code < Opcode::Roles;
  if (ir::is_gpu_operation(op.code)) return op.code >= Opcode::TileBlock;
  const auto is_one_threads = [&](Value value) {
    return !value || kernel.type(value).is_token() || is_scalar(kernel.type(value));
  };
  return std::ranges::all_of(op.operands, is_one_threads) && std::ranges::all_of(op.results, is_one_threads);
}

void check_layouts(const ir::Function& kernel, const Op& op) {
  const auto layout_of = [&](Value value) { return value ? kernel.type(value).layout : std::nullopt; };
  for (const Value result : op.results) {
    const ir::Type& type = kernel.type(result);
    require(!type.is_shared() || int64_t{1} << type.offsets.bits() == type.size(), op,
            "lacks an offset for each element");
    require(
        !type.layout || (type.layout->registers.reach() | type.layout->threads().reach()) == type.size() - 1,
        op, "has a layout that does not cover its tile");
  }
  const auto together = [&](Value a, Value b, const std::optional<LinearMap>& positions = {}) {
    const std::optional<Layout> from = layout_of(a), to = layout_of(b);
    require(!from || !to || to->same_threads(positions ? from->then(*positions) : *from), op,
            "pairs up tiles that different threads hold");
  };
  if (op.is_elementwise() || op.is_access() || op.code == Opcode::Scan || op.code == Opcode::CopyPtr) {
    const bool has_tile_result = !op.results.empty() && layout_of(op.result());
    const Value first = has_tile_result ? op.result() : op.operands[op.code == Opcode::StorePtr];
    for (const Value operand : op.operands) together(first, operand);
  } else if (op.family() == ir::Family::Rearrange) {
    together(op.result(), op.operands[0], source_positions(kernel, op));
  } else if (op.code == Opcode::Reduce) {
    together(op.operands[0], op.result(),
             dropping_axis(kernel.type(op.operands[0]).shape, op.attrs.get<size_t>(Attr::Axis)));
  } else if (op.code == Opcode::Cat) {
    for (const Value part : op.operands)
      together(part, op.result(), embedding(kernel.type(part).shape, kernel.type(op.result()).shape));
  } else if (op.code == Opcode::Mma) {
    for (const Value operand : std::span(op.operands).subspan(2)) together(op.result(), operand);
  } else if (op.is_loop()) {
    for (size_t i = 0; i < op.carried().size(); ++i) together(op.carried()[i], op.list()[i]);
  }
}

}  // namespace

void verify(const ir::Function& kernel, ir::Level level) {
  ir::verify(kernel, [&](const Op& op) {
    require(is_of_level(kernel, op, level), op, "does not belong in this level of the IR");
    if (ir::is_gpu_operation(op.code)) check_own_types(kernel, op);
    // Such a load may round an f32 view to tf32; see canonicalize_mmas.
    return ir::is_gpu_operation(op.code) ||
           (op.code == Opcode::LoadView && kernel.type(op.result()).scalar() == Scalar::TF32);
  });
  if (level == ir::Level::Scheduled) ir::walk(kernel.body, [&](const Op& op) { check_layouts(kernel, op); });
}

}  // namespace anytile::gpu
