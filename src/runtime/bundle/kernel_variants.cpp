#include "runtime/bundle/kernel_variants.h"

#include "frontend/cpp/numbers.h"
#include "runtime/launch/specialise.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

using detail::Argument;
using detail::DType;

std::vector<ir::Element> parameters_of(const ir::Function& function) {
  std::vector<ir::Element> elements;
  for (const ir::Value parameter : function.body.arguments)
    elements.push_back(function.type(parameter).element);
  return elements;
}

std::string spelling_of(std::span<const ir::Element> parameters) {
  std::vector<std::string> names;
  for (const ir::Element element : parameters) names.push_back(to_string(ir::Type::tile(element)));
  return fmt::format("({})", fmt::join(names, ", "));
}

/// Tile IR's integers have no sign, so a number is passed as a signed one unless only the unsigned type holds
/// it.
DType type_for(const detail::Number& number, ir::Scalar parameter) {
  const DType type = language::dtype_holding(parameter);
  const DType other = language::unsigned_like(type);
  return other != type && !language::bits_of(number, type) && language::bits_of(number, other) ? other : type;
}

size_t words_for(const Argument& argument, bool has_shapes) {
  return argument.kind == Argument::Kind::List                  ? 2
         : argument.kind == Argument::Kind::Array && has_shapes ? 1 + 2 * argument.rank
                                                                : 1;
}

std::string key_of(const Destination& destination, size_t variant, bool is_relaxed) {
  std::string key = kernel_key(destination);
  add_to_key(key, variant);
  add_to_key(key, is_relaxed);
  return key;
}

}  // namespace

std::vector<std::string> names_in(const Bundle& bundle) {
  std::vector<std::string> names;
  for (const Variant& variant : bundle.variants)
    if (!contains(names, variant.function.name)) names.push_back(variant.function.name);
  return names;
}

KernelVariants::KernelVariants(const Bundle& bundle, std::string_view name) : globals_(bundle.globals) {
  const std::vector<std::string> names = names_in(bundle);
  if (name.empty() && names.size() == 1) name = names[0];
  std::ranges::copy_if(bundle.variants, std::back_inserter(variants_),
                       [&](const Variant& variant) { return variant.function.name == name; });
  if (variants_.empty())
    fail("there is no kernel named '{}'; choose from [{}]", name, fmt::join(names, ", "));
  parameters_ = parameters_of(variants_[0].function);
  is_written_.resize(parameters_.size());
  for (const Variant& variant : variants_) {
    if (parameters_of(variant.function) != parameters_)
      fail("the kernels named '{}' take different parameters; give them different names", name);
    contracts_.emplace_back(variant);
    const analysis::MemoryEffects effects(variant.function);
    for (size_t i = 0; i < parameters_.size(); ++i)
      if (effects.writes(i)) is_written_[i] = true;
  }
}

bool KernelVariants::takes_shapes(detail::Arguments arguments) const {
  const auto fits = [&](bool has_shapes) {
    size_t words = 0;
    for (const Argument& argument : arguments) words += words_for(argument, has_shapes);
    return words == parameters_.size();
  };
  const bool has_shapes = fits(true);
  if (!has_shapes && !fits(false))
    fail(
        "kernel '{}' takes {}, which these {} arguments do not make. An array is a pointer, alone or with "
        "its extents and strides, and constants are left out",
        name(), spelling_of(parameters_), arguments.size());
  return has_shapes;
}

std::string KernelVariants::conflict_of_signs(const Variant& variant, detail::Arguments arguments) const {
  if (!variant.unsigned_parameters) return "";
  const bool has_shapes = takes_shapes(arguments);
  for (size_t i = 0, parameter = 0; i < arguments.size();
       parameter += words_for(arguments[i++], has_shapes)) {
    const Argument& argument = arguments[i];
    const auto with_own_sign = [&](ir::Scalar scalar) {
      const DType type = language::dtype_holding(scalar);
      return contains(*variant.unsigned_parameters, parameter) ? language::unsigned_like(type) : type;
    };
    if (argument.kind == Argument::Kind::Number) {
      if (const DType wanted = with_own_sign(parameters_[parameter].scalar);
          !language::bits_of(argument.number, wanted))
        return fmt::format("argument {} is {}, which does not fit in {}", i + 1,
                           language::to_string(argument.number), language::name_of(wanted));
      continue;
    }
    const bool is_list = argument.kind == Argument::Kind::List;
    for (int64_t member = 0; member < (is_list ? *argument.length : 1); ++member) {
      const DType type = is_list ? argument.member(argument.data, member).type : argument.type;
      if (const DType wanted = with_own_sign(language::scalar_of(type)); is_signed(type) != is_signed(wanted))
        return fmt::format("argument {} has elements of {}, and the kernel was built for {}", i + 1,
                           language::name_of(type), language::name_of(wanted));
    }
  }
  return "";
}

ErasedArguments KernelVariants::flatten(detail::Arguments arguments) const {
  const bool has_shapes = takes_shapes(arguments);
  ErasedArguments flat(name(), arguments.size());
  std::span<const ir::Element> left = parameters_;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    const std::span<const ir::Element> own = left.first(words_for(argument, has_shapes));
    left = left.subspan(own.size());
    const auto require = [&](bool matches) {
      if (!matches)
        flat.refuse(i, fmt::format("does not match its parameters {}, among {}", spelling_of(own),
                                   spelling_of(parameters_)));
    };
    if (argument.kind == Argument::Kind::Number) {
      const DType type = type_for(argument.number, own[0].scalar);
      require(!own[0].is_pointer && type != DType::Other);
      flat.add_number(i, argument, type);
      continue;
    }
    const ir::Scalar index = own.back().scalar;
    require(argument.type != DType::Other && std::ranges::all_of(own.subspan(1), [&](ir::Element word) {
              return word == ir::Element{index} && (index == ir::Scalar::I32 || index == ir::Scalar::I64);
            }));
    const bool is_list = argument.kind == Argument::Kind::List;
    require(own[0] == ir::Element{is_list ? ir::Scalar::I64 : language::scalar_of(argument.type), true});
    if (is_list)
      flat.add_list(i, argument, ir::Scalar::I32);
    else if (has_shapes)
      flat.add_array(i, argument, index);
    else
      flat.add_pointer(i, argument);
  }
  flat.finish();
  return flat;
}

std::shared_ptr<ModuleGlobals> KernelVariants::globals_for(const Destination& destination,
                                                           size_t variant) const {
  return globals_->of(variants_[variant].module, destination.backend, destination.gpu);
}

const CompiledKernel& KernelVariants::load(const Destination& destination, size_t variant) const {
  return compiled_.find_or_make(key_of(destination, variant, /*is_relaxed=*/false), [&] {
    return std::make_unique<CompiledKernel>(
        variants_[variant].function, destination.backend, destination.gpu,
        code_for(variants_[variant].code, destination.backend, destination.gpu),
        globals_for(destination, variant));
  });
}

const CompiledKernel& KernelVariants::relax(const Destination& destination, size_t variant,
                                            const FlatArguments& arguments) const {
  std::string key = key_of(destination, variant, /*is_relaxed=*/true);
  add_traits_to_key(key, arguments);
  return compiled_.find_or_make(key, [&] {
    ir::Function function = variants_[variant].function;
    ir::walk(function.body, [](ir::Op& op) {
      if (op.code == ir::Opcode::Assume) op.attrs = {};
    });
    order_accesses(function, arguments.signature(), arguments.traits());
    try {
      return std::make_unique<CompiledKernel>(std::move(function), destination.backend, destination.gpu,
                                              nullptr, globals_for(destination, variant));
    } catch (const Error& error) {
      fail("kernel '{}' must be compiled again, because {}; but {}", name(),
           contracts_[variant].broken_by(arguments), error.what());
    }
  });
}

const CompiledKernel& KernelVariants::choose(const Destination& destination, detail::Arguments given,
                                             const FlatArguments& arguments) const {
  const auto conflict_of = [&](size_t i) {
    const std::string reason = contracts_[i].conflict_with(arguments);
    return reason.empty() ? conflict_of_signs(variants_[i], given) : reason;
  };
  std::optional<size_t> nearest;
  for (size_t i = 0; i < variants_.size(); ++i) {
    if (!conflict_of(i).empty()) continue;
    if (contracts_[i].broken_by(arguments).empty()) return load(destination, i);
    nearest = nearest.value_or(i);
  }
  if (!nearest) fail("kernel '{}' cannot take these arguments: {}", name(), conflict_of(0));
  return relax(destination, *nearest, arguments);
}

void KernelVariants::launch(const Destination& destination, const ir::Grid& grid,
                            detail::Arguments arguments) const {
  const ErasedArguments flat = flatten(arguments);
  if (ir::block_count(grid) > 0) flat.launch(choose(destination, arguments, flat), destination, grid);
}

std::vector<size_t> KernelVariants::written(detail::Arguments arguments) const {
  const bool has_shapes = takes_shapes(arguments);
  std::vector<size_t> numbers;
  for (size_t i = 0, parameter = 0; i < arguments.size(); parameter += words_for(arguments[i++], has_shapes))
    if (is_written_[parameter]) numbers.push_back(i);
  return numbers;
}

Code KernelVariants::prepare(const Destination& destination, detail::Arguments arguments) const {
  const CompiledKernel& kernel = choose(destination, arguments, flatten(arguments));
  kernel.load();
  const TargetCode* code = kernel.stored_code();
  return code ? Code{code->is_ptx() ? Code::Kind::Ptx : Code::Kind::MachineCode, code->target} : Code{};
}

}  // namespace anytile::runtime
