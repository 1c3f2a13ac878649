#include "runtime/launch/recorded_kernel.h"

#include "frontend/cpp/numbers.h"
#include "runtime/launch/specialise.h"
#include "support/support.h"

namespace anytile::runtime {

using Kind = detail::Parameter::Kind;

RecordedKernel::RecordedKernel(std::string name, std::vector<detail::Parameter> parameters,
                               std::function<void(detail::Arguments)> body)
    : source_(new Source{std::move(name), std::move(parameters), std::move(body), {}}) {
  if (std::ranges::count(source_->parameters, Kind::Constant, &detail::Parameter::kind) > 0) return;
  recording_for({});
  source_->body = nullptr;
}

RecordedKernel::RecordedKernel(const RecordedKernel& other, const Hints& hints)
    : source_(other.source_), hints_(other.hints_) {
  language::add_hints(hints_, hints);
}

ErasedArguments RecordedKernel::flatten(detail::Arguments arguments) const {
  ErasedArguments flat(source_->name, arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const detail::Parameter& parameter = source_->parameters[i];
    switch (parameter.kind) {
      case Kind::Array: flat.add_array(i, arguments[i], language::scalar_of(parameter.index)); break;
      case Kind::List: flat.add_list(i, arguments[i], language::scalar_of(parameter.index)); break;
      case Kind::Scalar: flat.add_number(i, arguments[i], parameter.type); break;
      case Kind::Constant: flat.bits_of(i, arguments[i], parameter.type); break;
    }
  }
  flat.finish();
  return flat;
}

void RecordedKernel::add_constants_to_key(std::string& key, detail::Arguments arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i)
    if (source_->parameters[i].kind == Kind::Constant) add_to_key(key, arguments[i].number.integer);
}

const language::Recording& RecordedKernel::recording_for(detail::Arguments arguments) const {
  std::string key;
  add_constants_to_key(key, arguments);
  return source_->recordings.find_or_make(key, [&] {
    return std::make_unique<language::Recording>(
        language::record(source_->name, source_->parameters, [&] { source_->body(arguments); }));
  });
}

ir::Function RecordedKernel::function_for(detail::Arguments arguments, const FlatArguments& flat) const {
  ir::Function function = runtime::specialise(recording_for(arguments), flat.signature(), flat.traits());
  if (!hints_.empty()) function.attrs.set(ir::Attr::Hints, hints_);
  return function;
}

const CompiledKernel& RecordedKernel::compiled_for(const Destination& destination,
                                                   detail::Arguments arguments, const FlatArguments& flat,
                                                   const Choices& choices) const {
  std::string key = kernel_key(destination, choices);
  add_constants_to_key(key, arguments);
  add_traits_to_key(key, flat);
  return compiled_.find_or_make(
      key, [&] { return compile_kernel(function_for(arguments, flat), destination, choices); });
}

void RecordedKernel::launch(const Destination& destination, const ir::Grid& grid, detail::Arguments arguments,
                            const Choices& choices) const {
  const ErasedArguments flat = flatten(arguments);
  flat.launch(compiled_for(destination, arguments, flat, choices), destination, grid);
}

Candidate RecordedKernel::candidate(const Destination& destination, const ir::Grid& grid,
                                    detail::Arguments arguments) const {
  const ErasedArguments flat = flatten(arguments);
  ir::Function function = function_for(arguments, flat);
  const Place arrays = flat.checked_place(analysis::MemoryEffects(function), destination);
  return {std::move(function), grid, flat.signature(), {flat.words().begin(), flat.words().end()}, arrays};
}

void RecordedKernel::prepare(const Destination& destination, detail::Arguments arguments) const {
  compiled_for(destination, arguments, flatten(arguments)).load();
}

Variant RecordedKernel::specialise(detail::Arguments arguments) const {
  const ErasedArguments flat = flatten(arguments);
  std::vector<size_t> unsigned_parameters;
  size_t word = 0;
  for (const detail::Parameter& parameter : source_->parameters) {
    if (parameter.kind == Kind::Constant) continue;
    if (is_integer(parameter.type) && !is_signed(parameter.type)) unsigned_parameters.push_back(word);
    word += parameter.kind == Kind::Array ? 1 + 2 * parameter.rank : parameter.kind == Kind::List ? 2 : 1;
  }
  return {
      function_for(arguments, flat), examples_of(flat.signature(), flat.traits()), {}, unsigned_parameters};
}

}  // namespace anytile::runtime
