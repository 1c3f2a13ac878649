#include "frontend/triton/reader.h"

#include "frontend/triton/branches.h"
#include "frontend/triton/hints.h"
#include "frontend/triton/identities.h"
#include "frontend/triton/step.h"
#include "ir/allowance.h"
#include "ir/verifier.h"
#include "support/interrupts.h"
#include "support/plain_text.h"
#include "support/support.h"
#include "transform/editor.h"
#include "transform/front_end.h"
#include "transform/passes.h"

namespace anytile::triton {
namespace {

using transform::Rewriter;

Values joined(const std::vector<Values>& groups) {
  Values all;
  for (const Values& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

/// `values`, in groups of the sizes of those of `like`.
std::vector<Values> grouped(std::span<const Value> values, const std::vector<Values>& like) {
  std::vector<Values> groups;
  for (const Values& group : like) {
    groups.emplace_back(values.begin(), values.begin() + std::ssize(group));
    values = values.subspan(group.size());
  }
  return groups;
}

/// An error that already names its place.
struct PlacedError : Error {
  using Error::Error;
};

/// Follows the control flow of one kernel, and leaves the other operations to `Step`.
class KernelReader {
 public:
  KernelReader(const Module& module, ir::Allowance& allowance) : module_(module), allowance_(allowance) {}

  ir::Function run(const Operation& kernel) {
    function_.name = name_of(kernel);
    Rewriter out(function_, function_.body);
    out.set_location(module_.location_of(kernel));
    call(kernel, parameters_of(kernel, out), out);
    out.add(Opcode::Return, {});
    transform::construct_ssa(function_);
    ir::verify(function_);
    settle_hints(function_);
    transform::remove_dead_code(function_);
    return std::move(function_);
  }

 private:
  /// One call of a function.
  struct Frame {
    const Operation* function;
    ir::Location callers;
    std::map<std::string, Values, std::less<>> values = {};
  };

  static std::string name_of(const Operation& function) {
    for (const Attribute& word : function.words)
      if (word.text.starts_with('@')) return word.text.substr(1);
    fail("line {} of the TTIR: the function has no name", function.line);
  }

  std::vector<Values> parameters_of(const Operation& kernel, Rewriter& out) {
    Values given;
    for (const Argument& argument : kernel.arguments)
      given.push_back(out.add_argument(argument.type.is_descriptor
                                           ? ir::Type::tile(ir::Element{argument.type.tile.scalar(), true})
                                           : argument.type.tile));
    std::vector<Values> parameters;
    for (size_t i = 0; i < given.size(); ++i) {
      const auto& [name, type, attributes] = kernel.arguments[i];
      const size_t rank = type.tile.rank();
      if (type.is_descriptor && (rank == 0 || i + 2 * rank >= given.size()))
        fail("the tensor descriptor {} lacks its extents and strides", name);
      if (type.is_descriptor)
        parameters.push_back(describe(out, given[i], std::span(given).subspan(i + 1, 2 * rank),
                                      attributes.contains("anytile.pads_with_nan")));
      else
        parameters.push_back({with_hint(out, given[i], attributes, "tt.divisibility")});
    }
    return parameters;
  }

  std::vector<Values> call(const Operation& callee, const std::vector<Values>& arguments, Rewriter& out,
                           ir::Location callers = {}) {
    if (callee.regions.size() != 1 || callee.regions[0].empty())
      fail("the function {} has no body", name_of(callee));
    if (contains(open_functions_, &callee)) fail("calls a function that calls itself");
    Frame frame{&callee, std::move(callers)};
    Frame* const caller = std::exchange(frame_, &frame);
    open_functions_.push_back(&callee);
    bind(callee.arguments, arguments);
    std::vector<Values> results = read_blocks(callee.regions[0], callee.types, out, caller == nullptr);
    open_functions_.pop_back();
    frame_ = caller;
    return results;
  }

  std::vector<Values> read_blocks(const Region& region, const std::vector<Type>& results, Rewriter& out,
                                  bool is_kernel) {
    if (region.size() == 1) return operands_of(read_body(region[0], out));
    return structure_branches(
        region, results, is_kernel, out,
        {.read =
             [&](const Block& block, const std::vector<Values>& arguments, Rewriter& into) {
               if (&block != region.data()) bind(block.arguments, arguments);
               const Operation& end = read_body(block, into);
               return operands_of(end);
             },
         .nested = [&](const std::function<void(Rewriter&)>& fill) { return nested(fill); }});
  }

  void bind(const std::vector<Argument>& names, const std::vector<Values>& values) {
    if (names.size() != values.size()) fail("has {} values for {} arguments", values.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) frame_->values[names[i].name] = values[i];
  }

  std::vector<Values> operands_of(const Operation& op) {
    std::vector<Values> operands;
    for (const std::string& name : op.operands) {
      const auto found = frame_->values.find(name);
      if (found == frame_->values.end()) fail("line {} of the TTIR: {} is not defined", op.line, name);
      allowance_.spend(found->second.size() * sizeof(ir::Type));
      operands.push_back(found->second);
    }
    return operands;
  }

  ir::Block nested(const std::function<void(Rewriter&)>& fill) {
    if (++depth_ > ir::kMaxNesting)
      fail("is in regions or calls that nest more than {} deep", ir::kMaxNesting);
    ir::Block block;
    Rewriter inner(function_, block);
    fill(inner);
    --depth_;
    return block;
  }

  /// Translates all but its terminator, which it returns. The text leaves out a yield of nothing.
  const Operation& read_body(const Block& block, Rewriter& out) {
    static const Operation kYield = [] {
      Operation yield;
      yield.name = "scf.yield";
      return yield;
    }();
    for (const Operation& op : block.operations) {
      ir::Location location = module_.location_of(op);
      location.insert(location.end(), frame_->callers.begin(), frame_->callers.end());
      for (const ir::SourceLine& line : location) allowance_.spend(sizeof line + line.file.size());
      out.set_location(location);
      if (op.name.ends_with(".return") || op.name.starts_with("cf.") || op.name == "scf.yield" ||
          op.name == "scf.condition")
        return op;
      translate_with_place(op, location, out);
    }
    return kYield;
  }

  void translate_with_place(const Operation& op, const ir::Location& location, Rewriter& out) try {
    check_for_interrupts();
    const size_t values = function_.types.size();
    std::vector<Values> results = translate({op, out, operands_of(op)}, location);
    if (results.size() == 1 && results[0].size() == 1)
      results[0][0] = with_hint(out, results[0][0], op.attributes, "tt.divisibility");
    if (op.regions.empty() && op.name != "tt.call")
      allowance_.spend((function_.types.size() - values + 1) * ir::Allowance::kOpBytes);
    if (results.size() != op.results.size())
      fail("has {} results, not {}", results.size(), op.results.size());
    for (size_t i = 0; i < results.size(); ++i) frame_->values[op.results[i]] = results[i];
  } catch (const PlacedError&) {
    throw;
  } catch (const Error& error) {
    throw PlacedError(fmt::format(
        "{}: {} {}", location.empty() ? fmt::format("line {} of the TTIR", op.line) : ir::to_string(location),
        op.name, error.what()));
  }

  std::vector<Values> translate(const Step& step, const ir::Location& location) {
    const std::string& name = step.op.name;
    // In debug mode Triton adds these to every integer sum, and a combiner cannot hold them.
    if (open_combiners_ > 0 && name == "tt.assert" &&
        step.op.word(0).find("overflow detected") != std::string_view::npos)
      return {};
    for (const auto translate_some :
         {translate_arithmetic, translate_rearrangement, translate_access, translate_dot})
      if (std::optional<std::vector<Values>> results = translate_some(step)) return std::move(*results);
    if (name == "scf.if") return read_if(step);
    if (name == "scf.for") return read_for(step);
    if (name == "scf.while") return read_while(step);
    if (name == "tt.reduce" || name == "tt.scan") return read_fold(step);
    if (name == "tt.call") return read_call(step, location);
    if (name == "tt.map_elementwise") return read_map(step);
    if (name == "tt.elementwise_inline_asm") return translate_assembly(step);
    fail("is not an operation that anytile knows");
  }

  static const Block& block_of(const Operation& op, size_t region) {
    static const Block kEmpty;
    if (region >= op.regions.size() || op.regions[region].empty()) return kEmpty;
    if (op.regions[region].size() > 1) fail("has branches in a region");
    return op.regions[region][0];
  }

  std::vector<Values> arguments_like(const std::vector<Values>& groups, Rewriter& out) const {
    Values arguments;
    for (const Value value : joined(groups)) arguments.push_back(out.add_argument(function_.type(value)));
    return grouped(arguments, groups);
  }

  /// Its results are like `like`.
  std::vector<Values> add_control(const Step& step, Opcode code, Values operands,
                                  const std::vector<Values>& like, std::vector<ir::Block> regions,
                                  ir::Attributes attrs = {}) {
    return grouped(step.out.add(code, std::move(operands), transform::types_of(function_, joined(like)),
                                std::move(attrs), std::move(regions)),
                   like);
  }

  std::vector<Values> read_if(const Step& step) {
    std::vector<Values> yielded;
    std::vector<ir::Block> branches;
    for (const size_t i : {0, 1})
      branches.push_back(nested([&](Rewriter& out) {
        yielded = operands_of(read_body(block_of(step.op, i), out));
        out.add(Opcode::Yield, joined(yielded));
      }));
    return add_control(step, Opcode::If, {step[0]}, yielded, std::move(branches));
  }

  std::vector<Values> read_for(const Step& step) {
    Values operands{step[0], step[1], step[2]};
    const std::vector<Values> initial(step.operands.begin() + 3, step.operands.end());
    std::ranges::copy(joined(initial), std::back_inserter(operands));
    ir::Block body = nested([&](Rewriter& out) {
      const Value counter = out.add_argument(step.type(0));
      std::vector<Values> arguments = arguments_like(initial, out);
      arguments.insert(arguments.begin(), {counter});
      for (size_t i = 0; i < arguments.size(); ++i)
        if (out.type(arguments[i][0]).rank() == 0)
          arguments[i][0] =
              with_hint(out, arguments[i][0], step.op.attributes, fmt::format("tt.divisibility_arg{}", i));
      bind(step.op.arguments, arguments);
      out.add(Opcode::Continue, joined(operands_of(read_body(block_of(step.op, 0), out))));
    });
    return add_control(step, Opcode::For, operands, initial, {std::move(body)},
                       step.op.word(0) == "unsigned" ? with(Attr::UnsignedCompare, true) : ir::Attributes{});
  }

  std::vector<Values> read_while(const Step& step) {
    std::vector<Values> passed;
    ir::Block body = nested([&](Rewriter& out) {
      bind(step.op.arguments, arguments_like(step.operands, out));
      passed = operands_of(read_body(block_of(step.op, 0), out));
      if (passed.empty()) fail("lacks its condition");
      const Value goes_on = passed[0][0];
      passed.erase(passed.begin());
      out.add(Opcode::If, {goes_on}, {}, {},
              {nested([](Rewriter& on) { on.add(Opcode::Yield, {}); }),
               nested([&](Rewriter& off) { off.add(Opcode::Break, joined(passed)); })});
      bind(block_of(step.op, 1).arguments, passed);
      out.add(Opcode::Continue, joined(operands_of(read_body(block_of(step.op, 1), out))));
    });
    return add_control(step, Opcode::Loop, joined(step.operands), passed, {std::move(body)});
  }

  std::vector<Values> read_fold(const Step& step) {
    const Values operands = joined(step.operands);
    ++open_combiners_;
    ir::Block combiner = nested([&](Rewriter& out) {
      // Triton's takes one side's values and then the other's, and anytile's takes them in pairs.
      std::vector<Values> arguments(2 * operands.size());
      for (size_t i = 0; i < operands.size(); ++i)
        for (const size_t side : {0, 1})
          arguments[side * operands.size() + i] = {
              out.add_argument(ir::Type::tile(function_.type(operands[i]).element))};
      bind(block_of(step.op, 0).arguments, arguments);
      out.add(Opcode::Yield, joined(operands_of(read_body(block_of(step.op, 0), out))));
    });
    --open_combiners_;
    const bool is_scan = step.op.name == "tt.scan";
    ir::Attributes attrs{{Attr::Axis, step.integer("axis")}};
    if (is_scan) attrs.set(Attr::Reverse, step.op.attribute("reverse") == "true");
    return grouped(
        add_fold(step.out, is_scan ? Opcode::Scan : Opcode::Reduce, operands, attrs, std::move(combiner)),
        step.operands);
  }

  std::vector<Values> read_map(const Step& step) {
    if (step.op.regions.size() != 1 || step.op.regions[0].empty() ||
        step.op.types.size() < step.op.results.size())
      fail("lacks its function, or the types of its results");
    const Region& body = step.op.regions[0];
    std::vector<Type> scalars;
    for (const Type& result : std::span(step.op.types).last(step.op.results.size()))
      scalars.insert(scalars.end(), std::clamp<size_t>(step.integer("pack"), 1, body[0].arguments.size() + 1),
                     {ir::Type::tile(result.tile.element)});
    return map_elementwise(step, nested([&](Rewriter& out) {
                             std::vector<Values> arguments;
                             for (const Argument& argument : body[0].arguments)
                               arguments.push_back({out.add_argument(argument.type.tile)});
                             bind(body[0].arguments, arguments);
                             out.add(Opcode::Yield, joined(read_blocks(body, scalars, out, false)));
                           }));
  }

  std::vector<Values> read_call(const Step& step, const ir::Location& location) {
    const auto callee = std::ranges::find(module_.functions, step.op.word(0),
                                          [](const Operation& function) { return "@" + name_of(function); });
    if (callee == module_.functions.end()) fail("calls a function that the file lacks");
    if (++depth_ > ir::kMaxNesting)
      fail("is in regions or calls that nest more than {} deep", ir::kMaxNesting);
    allowance_.spend(ir::Allowance::kOpBytes);
    std::vector<Values> results = call(*callee, step.operands, step.out, location);
    --depth_;
    return results;
  }

  const Module& module_;
  ir::Allowance& allowance_;
  ir::Function function_;
  Frame* frame_ = nullptr;
  std::vector<const Operation*> open_functions_;
  int depth_ = 0, open_combiners_ = 0;
};

}  // namespace

bool is_ttir(std::string_view text) {
  constexpr size_t kFirstLines = 1 << 16;
  return text.substr(0, kFirstLines).find("tt.func") != std::string_view::npos &&
         !text.starts_with("kernel \"");
}

std::vector<ir::Function> read(std::string_view text) {
  ir::require_at_most(ir::kMaxKernelFileBytes, text, "a file of TTIR");
  const Module module = parse(ir::plain_text(text));
  ir::Allowance allowance;
  std::vector<ir::Function> kernels;
  for (const Operation& function : module.functions)
    if (function.word(0) != "private") kernels.push_back(KernelReader(module, allowance).run(function));
  return kernels;
}

void order_all_accesses(ir::Function& kernel) {
  std::map<size_t, transform::Aliasing> parameters;
  for (size_t i = 0; i < kernel.body.arguments.size(); ++i)
    if (kernel.type(kernel.body.arguments[i]).element.is_pointer) parameters[i] = {.overlaps = true};
  transform::order_accesses(kernel, parameters);
}

}  // namespace anytile::triton
