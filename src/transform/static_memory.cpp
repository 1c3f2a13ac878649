#include "transform/static_memory.h"

#include "support/support.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;

constexpr int64_t kAlignment = 256;
constexpr int64_t kMaxBytes = int64_t{1} << 28;

}  // namespace

StaticMemory place_static_memory(ir::Function& function) {
  const ir::Function original = function;
  StaticMemory memory;
  std::map<std::string, int64_t> globals;
  std::map<const ir::Op*, int64_t> offsets;
  ir::walk(original.body, [&](const ir::Op& op) {
    if (op.code != Opcode::GetGlobal && op.code != Opcode::Alloca) return;
    const int bytes = ir::byte_size(original.type(op.result()).scalar());
    const int64_t count = op.attrs.get(Attr::Count);
    if (count > (kMaxBytes - std::ssize(memory.globals) - memory.bytes_per_block) / bytes ||
        op.attrs.get(Attr::Alignment) > kAlignment)
      fail(
          "{}: a kernel's globals and allocations may take {} bytes, aligned to at most {}; pass an array "
          "instead",
          to_string(op.location), kMaxBytes, kAlignment);
    if (op.code == Opcode::Alloca) {
      offsets[&op] =
          std::exchange(memory.bytes_per_block, memory.bytes_per_block + round_up(count * bytes, kAlignment));
      return;
    }
    const auto [entry, is_new] = globals.emplace(op.attrs.text(), memory.globals.size());
    offsets[&op] = entry->second;
    const ir::Integers& values = op.attrs.integers(Attr::Values);
    const bool is_packed = ir::bit_width(original.type(op.result()).scalar()) == 4;
    for (int64_t i = 0; is_new && i < count; ++i) {
      const int64_t& bits = values[i % values.size()];
      if (is_packed && i % 2 == 1)
        memory.globals.back() = static_cast<char>(memory.globals.back() | bits << 4);
      else
        memory.globals.append(reinterpret_cast<const char*>(&bits), bytes);
    }
    if (const std::string_view initial = std::string_view(memory.globals).substr(entry->second); is_new)
      memory.places.push_back(
          {fmt::format("{} {} {}", entry->first, initial.size(), std::hash<std::string_view>()(initial)),
           static_cast<size_t>(entry->second), initial.size()});
    memory.globals.resize(round_up(std::ssize(memory.globals), kAlignment));
  });
  if (offsets.empty()) return memory;

  const ir::Value base =
      ir::Builder(function, function.body).add_argument(ir::Type::tile(ir::Element{Scalar::I8, true}));
  rewrite(function, original, [&](const ir::Op& op, Rewriter& out) {
    if (!offsets.contains(&op)) return false;
    const auto number = [&](int64_t n) { return out.constant(Scalar::I64, n); };
    const ir::Value offset =
        op.code == Opcode::GetGlobal
            ? number(offsets[&op])
            : out.binary(Opcode::AddI,
                         out.binary(Opcode::MulI, out.block_number(), number(memory.bytes_per_block)),
                         number(std::ssize(memory.globals) + offsets[&op]));
    out.add(Opcode::PtrToPtr, {out.binary(Opcode::Offset, base, offset)});
    out.replace_results_of(op);
    return true;
  });
  return memory;
}

}  // namespace anytile::transform
