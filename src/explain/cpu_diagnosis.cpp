// What keeps a kernel for a CPU from its roofline. The cycles of one core are only counted roughly, to rank
// the causes, so no time is given.
#include <algorithm>

#include "cpu/microkernel.h"
#include "cpu/segments.h"
#include "explain/diagnosis.h"
#include "inventory/units.h"

namespace anytile::explain {
namespace {

using codegen::Obstacle;
using ir::Op;
using ir::Opcode;
using ir::Scalar;

constexpr double kMemoryBytesInCycle = 6, kCacheBytesInCycle = 32, kVectorsInCycle = 2;
constexpr double kCyclesOfAnAccess = 20;  // To find its place and test its bounds.
constexpr double kCyclesOfALibraryCall = 40, kCyclesOfADivision = 6, kCyclesOfAnAtomic = 20;
constexpr double kInstructionsOfAFunction = 20, kInstructionsOfARounding = 12;
/// A kernel whose other work takes this many times its roof's gets a note.
constexpr double kExcessWorthANote = 1.5;

enum class Cause : uint8_t {
  Arithmetic,
  Halves,
  Functions,
  LibraryCalls,
  Divisions,
  Atomics,
  SmallTiles,
  Packing,
  Reloads
};

std::pair<std::string, Obstacle> words_for_cause(Cause cause) {
  switch (cause) {
    case Cause::Arithmetic:
      return {"element-wise arithmetic",
              {"", "do less for each element, or move what does not change out of the loop"}};
    case Cause::Halves:
      return {"arithmetic in 16 or 8 bits",
              {"a CPU does it in f32, and rounds after each step",
               "convert to f32 after the load, and back before the store"}};
    case Cause::Functions:
      return {"maths functions", {"each is a polynomial", "use fewer, or compute them once and load them"}};
    case Cause::LibraryCalls:
      return {
          "calls of the C library",
          {"such a function is computed one element at a time", "use f32, and exp, log, sin, tanh or erf"}};
    case Cause::Divisions:
      return {"divisions of integers",
              {"vectors cannot divide by a number that is not a constant", "make the divisor a constant"}};
    case Cause::Atomics:
      return {"atomics", {"each element locks its cache line", "add up within the tile first"}};
    case Cause::SmallTiles:
      return {"the bounds of small tiles",
              {"each access finds its place anew", "use tiles of some thousands of elements"}};
    case Cause::Packing:
      return {"the packing of an MMA's operands",
              {"each is used in few products", "give the MMA more rows and columns"}};
    case Cause::Reloads:
      return {"loading the same data again", {"several tile blocks or trips need it", "use larger tiles"}};
  }
  return {};
}

class CpuDiagnosis {
 public:
  CpuDiagnosis(const analysis::Dataflow& dataflow, const codegen::Target& target)
      : dataflow_(dataflow), target_(target), segments_(dataflow) {}

  void run(const estimate::Work& work, const estimate::Traffic& traffic, Sheet& sheet) {
    ir::walk(dataflow_.function().body, [&](const Op& op) {
      if (!op.results.empty()) count(op, work.runs[op.result()]);
    });
    cycles_[Cause::Reloads][{}] =
        mma_cycles_ > 0 ? 0 : (traffic.requested - traffic.least) / kCacheBytesInCycle;
    const double roof = std::max(traffic.least / kMemoryBytesInCycle, mma_cycles_);
    std::map<Cause, double> totals;
    double all = mma_cycles_;
    for (const auto& [cause, lines] : cycles_)
      for (const auto& [line, cycles] : lines) totals[cause] += cycles, all += cycles;
    if (roof == 0 || all < kExcessWorthANote * roof) return;
    const auto largest = [](const auto& cycles) {
      return *std::ranges::max_element(cycles, {}, [](const auto& entry) { return entry.second; });
    };
    const Cause cause = largest(totals).first;
    auto [name, why] = words_for_cause(cause);
    why.reason = fmt::format("{}{}by a rough count, its instructions take {:.1f} times as long as its {}",
                             why.reason, why.reason.empty() ? "" : "; ", all / roof,
                             roof == mma_cycles_ ? "multiply-adds alone" : "bytes take to move");
    sheet.add_note({largest(cycles_[cause]).first, fmt::format("the kernel is held back by {}", name), why});
  }

 private:
  const ir::Type& type(ir::Value value) const { return dataflow_.function().type(value); }
  double vectors_of(const ir::Type& tile) const {
    return static_cast<double>(
        ceil_div(tile.size() * std::max(tile.element.bytes(), 4), target_.vector_bytes));
  }

  void count(const Op& op, double runs) {
    const auto add = [&](Cause cause, double cycles) {
      cycles_[cause][op.location.empty() ? ir::Location{}
                                         : ir::Location{{op.location[0].file, op.location[0].line}}] +=
          runs * cycles;
    };
    if (op.is_access()) {
      const auto elements = static_cast<double>(type(analysis::accessed_tile(op)).size());
      return op.is_atomic() ? add(Cause::Atomics, elements * kCyclesOfAnAtomic)
                            : add(Cause::SmallTiles, kCyclesOfAnAccess);
    }
    if (op.code == Opcode::MmaF || op.code == Opcode::MmaI) {
      const codegen::cpu::Microkernel kernel(target_, dataflow_.function(), op);
      const auto steps =
          static_cast<double>(kernel.k) / static_cast<double>(kernel.per_word * (kernel.uses_tiles ? 8 : 1));
      mma_cycles_ += runs * vectors_of(type(op.result())) * steps / kVectorsInCycle;
      return add(Cause::Packing,
                 (vectors_of(type(op.operands[0])) + vectors_of(type(op.operands[1]))) / kVectorsInCycle);
    }
    if (op.code == Opcode::Reduce || op.code == Opcode::Scan)
      return add(Cause::Arithmetic, vectors_of(type(op.operands[0])));
    if (!op.is_arithmetic() || type(op.result()).size() == 1) return;
    const auto elements = static_cast<double>(type(op.result()).size());
    const double step = vectors_of(type(op.result())) / kVectorsInCycle;
    const Scalar scalar = type(op.result()).scalar();
    if ((op.code == Opcode::DivI || op.code == Opcode::RemI) && !dataflow_.splat(op.operands[1]) &&
        !segments_.only_addresses(op))
      return add(Cause::Divisions, elements * kCyclesOfADivision);
    if (op.family() != ir::Family::Float) return add(Cause::Arithmetic, ir::is_float(scalar) ? step : 0);
    using enum Opcode;
    const bool is_function =
        contains(std::array{Exp, Exp2, Log, Log2, Pow, Sin, Cos, Tan, Sinh, Cosh, Tanh, Erf}, op.code);
    if (contains(std::array{Erfc, Atan2, RemF}, op.code) || (is_function && scalar == Scalar::F64))
      return add(Cause::LibraryCalls, elements * kCyclesOfALibraryCall);
    add(is_function ? Cause::Functions : Cause::Arithmetic,
        is_function ? step * kInstructionsOfAFunction : step);
    if (ir::byte_size(scalar) < 4) add(Cause::Halves, step * kInstructionsOfARounding);
  }

  const analysis::Dataflow& dataflow_;
  const codegen::Target& target_;
  const codegen::cpu::Segments segments_;
  std::map<Cause, std::map<ir::Location, double>> cycles_;
  double mma_cycles_ = 0;
};

}  // namespace

void diagnose_for_cpu(const analysis::Dataflow& dataflow, const codegen::Target& target,
                      const estimate::Work& work, const estimate::Traffic& traffic, Sheet& sheet) {
  CpuDiagnosis(dataflow, target).run(work, traffic, sheet);
}

}  // namespace anytile::explain
