// Loads, stores and copies, by threads and by TMA.
#include <cstring>

#include "codegen/generated_kernel.h"
#include "simulator/machine.h"

namespace anytile::simulator {
namespace {

using gpu::Attr;
using gpu::Op;
using gpu::Opcode;

/// NaN in every float type, and a large integer.
constexpr uint8_t kSpoilt = 0xff;

uint8_t* global_bytes(uint64_t address, int64_t count) {
  if (address % count != 0) fail("a global access of {} bytes is misaligned", count);
  return reinterpret_cast<uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr)
}

const ir::Type& type_of(const Thread& thread, ir::Value value) {
  return thread.cta->cluster->code.program.type(value);
}

/// Each of `registers` holds so many bytes of elements.
void add_to_memory(const Op& store, uint8_t* place, std::span<const uint64_t> registers, int64_t bytes) {
  const auto scalar = store.attrs.get<ir::Scalar>(Attr::AType);
  const int size = ir::byte_size(scalar);
  for (const uint64_t word : registers)
    for (int64_t start = 0; start < bytes; start += size, place += size) {
      uint64_t bits = 0;
      std::memcpy(&bits, place, size);
      bits = ir::updated_atomically(store, scalar, bits, word >> 8 * start & low_bits(8 * size), 0);
      std::memcpy(place, &bits, size);
    }
}

/// Calls `visit(offset in shared memory, address)` for each element of a box, with no address outside the
/// array.
void for_each_in_box(const Op& op, const TensorMap& map, std::span<const int64_t> corner, uint64_t start,
                     const std::function<void(uint64_t, uint8_t*)>& visit) {
  const ir::Integers& box = op.attrs.integers(Attr::Box);
  const int bytes = ir::byte_size(op.attrs.get<ir::Scalar>(Attr::AType));
  const int64_t swizzle = op.attrs.get(Attr::Swizzle);
  if (start % 128 != 0 || map.base % 16 != 0 || box[0] * bytes % 16 != 0 ||
      (swizzle > 0 && box[0] * bytes != swizzle) || std::ranges::max(box) > 256)
    fail("TMA is given an address or a box that it does not take");
  for (int64_t i = 0; i < ir::size_of(box); ++i) {
    uint64_t address = map.base;
    bool is_inside = true;
    for (int64_t axis = 0, rest = i; axis < std::ssize(box); rest /= box[axis++]) {
      const int64_t coordinate = corner[axis] + rest % box[axis];
      if (map.extents[axis] < 1 || (axis > 0 && map.strides[axis] * bytes % 16 != 0))
        fail("TMA is given an array that it does not take");
      is_inside &= coordinate >= 0 && coordinate < map.extents[axis];
      address += static_cast<uint64_t>(coordinate) * map.strides[axis] * bytes;
    }
    visit(swizzled(start + i * bytes, swizzle), is_inside ? global_bytes(address, bytes) : nullptr);
  }
}

}  // namespace

uint64_t offset_of(Thread& thread, const Op& op, size_t i) {
  return thread.cta->cluster->code.definitions[op.operands[i]]->attrs.get(Attr::Offset) +
         thread[op.operands[i + 1]];
}

uint8_t* shared_bytes(Cta& cta, uint64_t offset, int64_t count) {
  if (offset + count > cta.shared.size() || offset % count != 0)
    fail("a shared access of {} bytes at {} is misaligned or outside", count, offset);
  return &cta.shared[offset];
}

void access_memory(Thread& thread, const Op& op) {
  if (op.operands[4] && !thread[op.operands[4]]) return;
  const int64_t bytes = type_of(thread, op.operands[0]).element.bytes(), width = op.attrs.get(Attr::Width);
  const bool is_store = op.code == Opcode::Store;
  Cta& cta = is_store && op.operands[5] ? thread.cta->cluster->ctas.at(thread[op.operands[5]]) : *thread.cta;
  uint8_t* place = !op.operands[2] ? global_bytes(thread[op.operands[3]], bytes * width)
                   : cta.cluster->code.definitions[op.operands[2]]->attrs.flag(Attr::InWorkspace)
                       ? &cta.workspace.at(offset_of(thread, op, 2))
                       : shared_bytes(cta, offset_of(thread, op, 2), bytes * width);
  uint64_t* registers = thread.registers(op, 0);
  if (op.attrs.has(Attr::AtomicMode)) return add_to_memory(op, place, {registers, registers + width}, bytes);
  for (int64_t i = 0; i < width; ++i) {
    if (!is_store) registers[i] = 0;
    is_store ? std::memcpy(place + i * bytes, registers + i, bytes)
             : std::memcpy(registers + i, place + i * bytes, bytes);
  }
}

void access_atomically(Thread& thread, const Op& op) {
  const ir::Scalar scalar = type_of(thread, op.operands[0]).scalar();
  const int bytes = ir::byte_size(scalar);
  uint8_t* place = global_bytes(thread[op.operands[0]], bytes);
  uint64_t old = 0;
  std::memcpy(&old, place, bytes);
  if (op.code != Opcode::StorePtr) thread[op.result()] = old;
  if (op.code == Opcode::LoadPtr) return;
  const uint64_t first = thread[op.operands[1]],
                 second = op.code == Opcode::AtomicCas ? thread[op.operands[2]] : 0;
  const uint64_t updated =
      op.code == Opcode::StorePtr ? first : ir::updated_atomically(op, scalar, old, first, second);
  std::memcpy(place, &updated, bytes);
}

void start_async_copy(Thread& thread, const Op& op) {
  const int64_t bytes = op.attrs.get(Attr::Bytes);
  uint8_t* to = shared_bytes(*thread.cta, offset_of(thread, op, 0), bytes);
  const uint64_t size = thread[op.operands[3]];
  if (std::cmp_greater(size, bytes)) fail("cp.async is given {} bytes of {}", size, bytes);
  const uint8_t* from = size > 0 ? global_bytes(thread[op.operands[2]], bytes) : to;
  std::memset(to, kSpoilt, bytes);
  thread.copies.add([=] {
    std::memset(to, 0, bytes);
    std::memcpy(to, from, size);
  });
}

void send_word(Thread& thread, const Op& op) {
  Cta& cta = thread.cta->cluster->ctas.at(thread[op.operands[3]]);
  Mbarrier& mbarrier =
      cta.mbarriers.at(cta.cluster->code.definitions[op.operands[4]]->attrs.get(Attr::Offset));
  mbarrier.in_flight.emplace_back(
      [&mbarrier, to = shared_bytes(cta, offset_of(thread, op, 1), 4), word = thread[op.operands[0]]] {
        std::memcpy(to, &word, 4);
        mbarrier.arrive(0, -4);
      });
}

/// A map's value is a key: a host map's number, or an offset with a high bit set, which says whether that is
/// in the workspace or in shared memory.
void define_tensor_map(Thread& thread, const Op& op) {
  if (op.code == Opcode::DeviceMap) {
    thread[op.result()] = offset_of(thread, op, 0) | uint64_t{1} << 63;
    return;
  }
  std::map<uint64_t, TensorMap>& maps = thread.cta->tensor_maps;
  const auto built_in = [&](ir::Value buffer) {
    return thread.cta->cluster->code.definitions[buffer]->attrs.get<uint64_t>(Attr::Offset) | uint64_t{1}
                                                                                                  << 62;
  };
  if (op.code == Opcode::PublishMap) {
    maps[thread[op.operands[0]]] = maps.at(built_in(op.operands[1]));
    return;
  }
  const bool is_hosts = op.code == Opcode::HostMap;
  if (is_hosts) thread[op.result()] = op.result().id;
  TensorMap map{thread[op.operands[is_hosts ? 0 : 1]], {}, {}};
  for (const ir::Value number : op.list())
    (map.extents.size() < op.list().size() / 2 ? map.extents : map.strides)
        .push_back(sign_extend(thread[number], ir::bit_width(type_of(thread, number).scalar())));
  for (int64_t& extent : map.extents) extent = std::max<int64_t>(extent, 1);  // As the launch does.
  maps[is_hosts ? thread[op.result()] : built_in(op.operands[0])] = map;
}

void start_tma(Thread& thread, const Op& op) {
  const auto scalar = op.attrs.get<ir::Scalar>(Attr::AType);
  const int bytes = ir::byte_size(scalar);
  const uint64_t start = offset_of(thread, op, 1);
  std::vector<int64_t> corner;
  for (const ir::Value coordinate : op.list()) corner.push_back(sign_extend(thread[coordinate], 32));
  // The map too is read late.
  const TensorMap& map = thread.cta->tensor_maps.at(thread[op.operands[0]]);
  if (op.code == Opcode::BulkStore)
    return thread.stores.add([=, &op, &map, cta = thread.cta] {
      for_each_in_box(op, map, corner, start, [&](uint64_t offset, uint8_t* element) {
        if (element) std::memcpy(element, shared_bytes(*cta, offset, bytes), bytes);
      });
    });

  for (Cta& cta : thread.cta->cluster->ctas) {
    if (&cta != thread.cta && !op.attrs.flag(Attr::Multicast)) continue;
    for_each_in_box(op, map, corner, start, [&](uint64_t offset, uint8_t*) {
      std::memset(shared_bytes(cta, offset, bytes), kSpoilt, bytes);
    });
    Mbarrier& mbarrier = cta.mbarriers.at(offset_of(thread, op, 3));
    mbarrier.in_flight.emplace_back([=, &op, &map, &cta, &mbarrier] {
      for_each_in_box(op, map, corner, start, [&](uint64_t offset, const uint8_t* element) {
        uint64_t bits = 0;
        if (element) std::memcpy(&bits, element, bytes);
        if (scalar == ir::Scalar::TF32)
          bits = ir::encode_float(scalar, ir::decode_float(ir::Scalar::F32, bits));
        std::memcpy(shared_bytes(cta, offset, bytes), &bits, bytes);
      });
      mbarrier.arrive(0, -ir::size_of(op.attrs.integers(Attr::Box)) * bytes);
    });
  }
}

}  // namespace anytile::simulator
