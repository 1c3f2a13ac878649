#include "binding/dispatcher.h"

#include <nanobind/stl/string_view.h>

#include <list>

#include "binding/calls.h"
#include "binding/pytorch.h"
#include "binding/stored_arguments.h"
#include "platform/gpu/stream.h"
#include "runtime/bundle/kernel_variants.h"
#include "runtime/launch/specialise.h"
#include "runtime/tune/ranking.h"
#include "support/support.h"

namespace anytile::python {
namespace {

std::span<const nb::handle> as_span(const nb::handle& values) { return {&values, 1}; }

bool is_sequence(nb::handle object) { return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr()); }

ir::Grid read_grid(nb::handle object) {
  const auto refuse = [&](std::string_view cure) {
    fail("the grid is {}; {}", nb::repr(object).c_str(), cure);
  };
  if (!is_sequence(object) || nb::len(object) < 1 || nb::len(object) > 3)
    refuse("pass a tuple of one to three integers, such as (blocks,)");
  ir::Grid grid{1, 1, 1};
  size_t axis = 0;
  for (const nb::handle extent : object) {
    if (!PyIndex_Check(extent.ptr()) || PyBool_Check(extent.ptr()))
      refuse("its extents must be integers, as ct.cdiv gives");
    grid[axis] = PyNumber_AsSsize_t(extent.ptr(), nullptr);  // saturates
    if (grid[axis++] >= 0) continue;
    PyErr_Clear();
    refuse("its extents must be integers of 0 or more");
  }
  const auto blocks =
      static_cast<double>(grid[0]) * static_cast<double>(grid[1]) * static_cast<double>(grid[2]);
  if (blocks > runtime::kMaxBlocks)
    refuse(fmt::format("a launch has at most {} blocks, so use larger tiles", runtime::kMaxBlocks));
  return blocks == 0 ? ir::Grid{} : grid;
}

std::optional<std::string_view> read_backend_name(nb::handle backend) {
  if (backend.is_none()) return std::nullopt;
  std::string_view name;
  if (!nb::try_cast(backend, name))
    fail("backend is {}; pass None or a name such as \"cpu\"", nb::repr(backend).c_str());
  return name;
}

nb::tuple read_values(nb::handle values) {
  if (!is_sequence(values))
    fail("the arguments are a {}; pass a tuple, such as (a, b, c) or (a,)", class_name(values));
  return PyTuple_Check(values.ptr()) ? nb::borrow<nb::tuple>(values) : nb::tuple(values);
}

/// A backend that works on copies of the arrays cannot follow a raw address.
void require_reachable_addresses(const ir::Function& function, Backend backend, runtime::Place arrays) {
  const Backend own = runtime::device_of(arrays).backend();
  if (backend != own && (backend != Backend::Check || arrays.gpu) && analysis::has_raw_addresses(function))
    fail("kernel '{}' makes pointers from integers, which the {} backend cannot follow; use {}",
         function.name, runtime::name_of(backend), runtime::name_of(own));
}

nb::object dispatcher_of(nb::handle kernel) {
  static const nb::handle attribute = PyUnicode_InternFromString("_anytile_dispatcher");
  nb::object dispatcher = nb::getattr(kernel, attribute, nb::none());
  if (!nb::isinstance<Dispatcher>(dispatcher)) {
    dispatcher = adapter_function(language_of(kernel), "make_dispatcher")(kernel);
    nb::setattr(kernel, attribute, dispatcher);
  }
  return dispatcher;
}

void launch_stored(nb::handle stream, nb::handle grid, const StoredKernel& kernel, nb::handle values,
                   nb::handle backend) {
  const ir::Grid blocks = read_grid(grid);
  LaunchStream queue(stream, as_span(values));
  const StoredArguments arguments(read_values(values), queue);
  const runtime::Destination destination = destination_for(backend, arguments.place(), queue);
  for (const size_t number : (*kernel).written(arguments.erased())) arguments.announce_write_to(number);
  const Unlocked unlocked;
  (*kernel).launch(destination, blocks, arguments.erased());
}

}  // namespace

runtime::Destination destination_for(nb::handle backend_name, runtime::Place arrays, LaunchStream& stream) {
  const Backend backend = runtime::choose_backend(read_backend_name(backend_name), arrays);
  const std::optional<platform::Gpu> own = runtime::place_of(backend, 0).gpu;
  if (own && arrays.gpu && own->vendor != arrays.gpu->vendor)
    fail("the {} backend cannot reach arrays on {}; move them to its GPU, or to the host",
         runtime::name_of(backend), to_string(arrays));
  const int gpu = !own ? 0 : arrays.gpu ? arrays.gpu->index : api_of(own->vendor).current_device();
  if (stream.given() && !own && !arrays.gpu) {
    const Unlocked unlocked;
    platform::finish_before_host_work(*stream.given());
  }
  return {backend, gpu, arrays.gpu ? stream.on(*arrays.gpu) : stream.given().value_or(nullptr)};
}

runtime::Candidate Dispatcher::candidate_for(nb::handle kernel, nb::handle grid,
                                             const Arguments& arguments) const {
  ir::Function function = export_function(language_, kernel, arguments);
  const ir::Grid blocks = read_grid(grid);
  if (language_ == Language::Triton) {
    std::string answers;
    transform::LaunchQuestions(function).answer(arguments.signature(), arguments.words(), blocks, answers);
    function.attrs.set(ir::Attr::LaunchFacts, answers);
  }
  return {std::move(function),
          blocks,
          arguments.signature(),
          {arguments.words().begin(), arguments.words().end()},
          arguments.place()};
}

const runtime::CompiledKernel& Dispatcher::find_or_compile(nb::handle kernel, const Arguments& arguments,
                                                           const ir::Grid& grid,
                                                           const runtime::Destination& destination,
                                                           const Choices& choices) {
  std::string key = runtime::kernel_key(destination, choices);
  key += arguments.key();
  runtime::add_traits_to_key(key, arguments);
  // Whether the arrays are on a GPU decides whether raw addresses are refused, below.
  key += arguments.place().gpu ? 'g' : 'h';
  const size_t answers = key.size();
  std::optional<ir::Function> function;
  // Triton's kernels reach their arrays by 32-bit arithmetic on bare pointers. cuTile's have views, and need
  // no answers.
  if (language_ == Language::Triton && destination.backend != Backend::Check) {
    const transform::LaunchQuestions* questions = questions_.find(key);
    if (!questions) {
      function = export_function(language_, kernel, arguments);
      questions = &questions_.find_or_make(
          key, [&] { return std::make_unique<transform::LaunchQuestions>(*function); });
    }
    questions->answer(arguments.signature(), arguments.words(), grid, key);
  }
  if (const runtime::CompiledKernel* found = compiled_.find(key)) return *found;
  // This compiles outside the entry's lock, which could deadlock with the GIL, or be held for good in a
  // forked child. If two threads race, the first to finish wins.
  if (!function) function = export_function(language_, kernel, arguments);
  if (key.size() > answers) function->attrs.set(ir::Attr::LaunchFacts, key.substr(answers));
  if (language_ == Language::Triton)
    require_reachable_addresses(*function, destination.backend, arguments.place());
  std::unique_ptr<runtime::CompiledKernel> compiled;
  {
    const Unlocked unlocked;
    compiled = runtime::compile_kernel(std::move(*function), destination, choices);
  }
  return compiled_.find_or_make(key, [&] { return std::move(compiled); });
}

nb::tuple Dispatcher::one_for_each_parameter(nb::handle kernel, nb::handle values) const {
  nb::tuple tuple = read_values(values);
  if (language_ == Language::Triton) tuple = bind_for_triton(kernel, tuple);
  if (tuple.size() != parameters_.size()) {
    std::vector<std::string_view> names;
    for (const Annotation& parameter : parameters_) names.push_back(parameter.name);
    fail("kernel '{}' takes {} arguments ({}), but was given {}", name_, names.size(), fmt::join(names, ", "),
         tuple.size());
  }
  return tuple;
}

Bundle Dispatcher::specialise(nb::handle kernel, nb::handle values) const {
  const nb::tuple tuple = one_for_each_parameter(kernel, values);
  LaunchStream queue(nb::none(), as_span(tuple));
  const Arguments arguments(parameters_, tuple, queue);
  runtime::Variant variant{export_function(language_, kernel, arguments),
                           runtime::examples_of(arguments.signature(), arguments.traits()),
                           {},
                           arguments.unsigned_parameters()};
  for (const size_t word : arguments.fixed_words())
    runtime::state_value(variant.function, word, static_cast<int64_t>(arguments.words()[word]));
  return Bundle({{std::move(variant)}});
}

nb::list Dispatcher::describe(nb::handle kernel, nb::handle values) const {
  const nb::tuple tuple = one_for_each_parameter(kernel, values);
  LaunchStream queue(nb::none(), as_span(tuple));
  return Arguments(parameters_, tuple, queue).describe();
}

template <typename Run>
void Dispatcher::with_compiled(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                               nb::handle backend_name, const Choices& choices, const Run& run) {
  nb::tuple tuple = one_for_each_parameter(kernel, values);
  if (language_ == Language::Triton && runtime::requested_backend(read_backend_name(backend_name)) == "check")
    tuple = nb::borrow<nb::tuple>(adapter_function(language_, "with_addressed_arrays")(tuple));
  const ir::Grid blocks = read_grid(grid);
  LaunchStream queue(stream, as_span(tuple));
  const Arguments arguments(parameters_, tuple, queue);
  const runtime::Destination to = destination_for(backend_name, arguments.place(), queue);

  const runtime::CompiledKernel& compiled = find_or_compile(kernel, arguments, blocks, to, choices);
  arguments.prepare_writes(compiled.effects());
  {
    const Unlocked unlocked;
    run(compiled,
        runtime::Launch{blocks, arguments.signature(), arguments.words(), arguments.place(), to.stream}, to);
  }
  arguments.write_back(compiled.effects());
}

void Dispatcher::launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                        nb::handle backend_name, const Choices& choices) {
  with_compiled(
      stream, grid, kernel, values, backend_name, choices,
      [](const auto& compiled, const auto& launch, const auto& /*to*/) { compiled.launch(launch); });
}

double Dispatcher::time(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                        const runtime::Round& round) {
  double seconds = 0;
  with_compiled(stream, grid, kernel, values, nb::none(), {},
                [&](const auto& compiled, const auto& launch, const auto& to) {
                  seconds = runtime::time_round(compiled, launch, to, round);
                });
  return seconds;
}

std::vector<Trial> Dispatcher::tune(nb::handle stream, nb::handle kernel, const Launches& launches,
                                    nb::handle backend_name, const TuningOptions& options,
                                    nb::handle show) const {
  struct Configuration {
    nb::tuple values;
    Arguments arguments;
    runtime::Candidate candidate = {};
  };
  std::vector<nb::handle> all_values;
  all_values.reserve(launches.size());
  for (const auto& [grid, values] : launches) all_values.push_back(values);
  require_not_followed("a launch", all_values);
  LaunchStream queue(stream, all_values);
  std::list<Configuration> configurations;
  std::vector<const runtime::Candidate*> candidates;
  runtime::Destination destination{Backend::Check};
  for (const auto& [grid, values] : launches) {
    const nb::tuple tuple = one_for_each_parameter(kernel, values);
    auto& [kept, arguments, candidate] =
        configurations.emplace_back(Configuration{tuple, {parameters_, tuple, queue}});
    candidate = candidate_for(kernel, grid, arguments);
    if (options.target.empty()) arguments.prepare_writes(analysis::MemoryEffects(candidate.function));
    candidates.push_back(&candidate);
    destination = destination_for(backend_name, arguments.place(), queue);
  }
  std::vector<Trial> trials;
  {
    const Unlocked unlocked;
    if (!options.target.empty())
      return runtime::rank(candidates, runtime::target_for(options.target), options.choices,
                           destination.stream);
    trials = runtime::tune(candidates, destination, options.choices, [&](std::string_view text) {
      const nb::gil_scoped_acquire locked;
      show(text);
    });
  }
  const Configuration& best =
      *std::next(configurations.begin(), static_cast<int64_t>(trials[0].configuration));
  best.arguments.write_back(analysis::MemoryEffects(best.candidate.function));
  return trials;
}

void Dispatcher::lend_launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                             nb::handle backend_name, bool runs, const LaunchUser& use) const {
  const nb::tuple tuple = one_for_each_parameter(kernel, values);
  LaunchStream queue(stream, as_span(tuple));
  const Arguments arguments(parameters_, tuple, queue);
  const runtime::Destination destination = destination_for(backend_name, arguments.place(), queue);
  const runtime::Candidate candidate = candidate_for(kernel, grid, arguments);
  const analysis::MemoryEffects effects(candidate.function);
  if (runs) arguments.prepare_writes(effects);
  {
    const Unlocked unlocked;
    use(candidate, destination);
  }
  if (runs) arguments.write_back(effects);
}

void launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend,
            const Choices& choices) {
  require_not_followed("a launch", as_span(values));
  if (nb::isinstance<StoredKernel>(kernel)) {
    if (choices != Choices{})
      fail("a stored kernel's code is made already; launch it without warps, stages and cluster");
    return launch_stored(stream, grid, nb::cast<const StoredKernel&>(kernel), values, backend);
  }
  const nb::object owned = dispatcher_of(kernel);
  auto& dispatcher = nb::cast<Dispatcher&>(owned);
  if (runtime::requested_backend(read_backend_name(backend)) == own_backend(dispatcher.language()))
    adapter_function(dispatcher.language(), "launch_without_anytile")(stream, grid, kernel, values);
  else
    dispatcher.launch(stream, grid, kernel, values, backend, choices);
}

double time_launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, double seconds,
                   bool flushes_l2) {
  require_not_followed("a launch", as_span(values));
  return nb::cast<Dispatcher&>(dispatcher_of(kernel))
      .time(stream, grid, kernel, values, {seconds, flushes_l2});
}

std::vector<Trial> tune(nb::handle stream, nb::handle kernel, const Launches& launches, nb::handle backend,
                        const TuningOptions& options, nb::handle show) {
  return nb::cast<Dispatcher&>(dispatcher_of(kernel)).tune(stream, kernel, launches, backend, options, show);
}

void lend_launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend,
                 bool runs, const LaunchUser& use) {
  if (runs) require_not_followed("a launch", as_span(values));
  nb::cast<Dispatcher&>(dispatcher_of(kernel)).lend_launch(stream, grid, kernel, values, backend, runs, use);
}

Bundle specialise(nb::handle kernel, nb::handle values) {
  return nb::cast<Dispatcher&>(dispatcher_of(kernel)).specialise(kernel, values);
}

Code prepare(const StoredKernel& kernel, nb::handle values, nb::handle backend) {
  LaunchStream queue(nb::none(), as_span(values));
  const StoredArguments arguments(read_values(values), queue);
  const runtime::Destination destination = destination_for(backend, arguments.place(), queue);
  const Unlocked unlocked;
  return (*kernel).prepare(destination, arguments.erased());
}

}  // namespace anytile::python
