#include "transform/static_memory.h"

#include "support/support.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;

constexpr int64_t kMaxBytes = int64_t{1} << 28;

bool is_static_memory(const ir::Op& op) { return op.code == Opcode::GetGlobal || op.code == Opcode::Alloca; }

/// Throws if they do not fit beside those that are `taken`.
int64_t bytes_of(const ir::Function& function, const ir::Op& op, int64_t taken) {
  const int bytes = ir::byte_size(function.type(op.result()).scalar());
  if (op.attrs.get(Attr::Count) > (kMaxBytes - taken) / bytes ||
      op.attrs.get(Attr::Alignment) > kStaticAlignment)
    fail(
        "{}: a kernel's globals and allocations may take {} bytes, aligned to at most {}; pass an array "
        "instead",
        to_string(op.location), kMaxBytes, kStaticAlignment);
  return op.attrs.get(Attr::Count) * bytes;
}

}  // namespace

std::string initial_bytes(const ir::Function& function, const ir::Op& get_global) {
  const Scalar scalar = function.type(get_global.result()).scalar();
  const ir::Integers& values = get_global.attrs.integers(Attr::Values);
  std::string bytes;
  for (int64_t i = 0; i < get_global.attrs.get(Attr::Count); ++i) {
    const int64_t& bits = values[i % values.size()];
    if (ir::bit_width(scalar) == 4 && i % 2 == 1)
      bytes.back() = static_cast<char>(bytes.back() | bits << 4);
    else
      bytes.append(reinterpret_cast<const char*>(&bits), ir::byte_size(scalar));
  }
  return bytes;
}

std::vector<ir::Op> hoist_static_memory(ir::Function& function) {
  const ir::Function original = function;
  std::vector<ir::Op> hoisted;
  int64_t taken = 0;
  rewrite(function, original, [&](const ir::Op& op, Rewriter& out) {
    if (!is_static_memory(op)) return false;
    auto known = std::ranges::find_if(hoisted, [&](const ir::Op& other) {
      return op.code == Opcode::GetGlobal && other.code == op.code && other.attrs.text() == op.attrs.text();
    });
    if (known == hoisted.end()) {
      taken += bytes_of(original, op, taken);
      known = hoisted.insert(known, op);
      known->results = {ir::Builder(function, function.body).add_argument(original.type(op.result()))};
    }
    // The cast keeps passes from taking it for an address that is known before the kernel starts.
    out.add(Opcode::PtrToPtr, {known->result()});
    out.replace_results_of(op);
    return true;
  });
  return hoisted;
}

StaticMemory place_static_memory(ir::Function& function) {
  const ir::Function original = function;
  StaticMemory memory;
  std::map<std::string, int64_t> globals;
  std::map<const ir::Op*, int64_t> offsets;
  ir::walk(original.body, [&](const ir::Op& op) {
    if (!is_static_memory(op)) return;
    const int64_t bytes = bytes_of(original, op, std::ssize(memory.globals) + memory.bytes_per_block);
    if (op.code == Opcode::Alloca) {
      offsets[&op] =
          std::exchange(memory.bytes_per_block, memory.bytes_per_block + round_up(bytes, kStaticAlignment));
      return;
    }
    const auto [entry, is_new] = globals.emplace(op.attrs.text(), memory.globals.size());
    offsets[&op] = entry->second;
    if (!is_new) return;
    const std::string initial = initial_bytes(original, op);
    memory.places.push_back(
        {fmt::format("{} {} {}", entry->first, initial.size(), std::hash<std::string_view>()(initial)),
         memory.globals.size(), initial.size()});
    memory.globals += initial;
    memory.globals.resize(round_up(std::ssize(memory.globals), kStaticAlignment));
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
