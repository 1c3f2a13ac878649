#pragma once

#include "anytile/bundle.h"
#include "binding/front_ends.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/tune/timing.h"
#include "runtime/tune/tuning.h"
#include "transform/launch_facts.h"

namespace anytile::python {

/// The grid and the arguments of each configuration to tune.
using Launches = std::vector<std::pair<nb::object, nb::object>>;

using LaunchUser = std::function<void(const runtime::Candidate&, const runtime::Destination&)>;

/// The compiled specialisations of one Python kernel. The kernel object owns it, as an attribute.
class Dispatcher {
 public:
  Dispatcher(std::string name, nb::handle kernel, std::vector<Annotation> parameters)
      : name_(std::move(name)), language_(language_of(kernel)), parameters_(std::move(parameters)) {}

  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  void launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
              nb::handle backend_name, const Choices& choices);
  double time(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
              const runtime::Round& round);
  std::vector<Trial> tune(nb::handle stream, nb::handle kernel, const Launches& launches,
                          nb::handle backend_name, const TuningOptions& options, nb::handle show) const;

  void lend_launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                   nb::handle backend_name, bool runs, const LaunchUser& use) const;

  Bundle specialise(nb::handle kernel, nb::handle values) const;

  /// What the front end would be told of these arguments.
  nb::list describe(nb::handle kernel, nb::handle values) const;

  Language language() const { return language_; }

 private:
  /// Calls `run(compiled, launch, destination)` without the GIL.
  template <typename Run>
  void with_compiled(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                     nb::handle backend_name, const Choices& choices, const Run& run);
  nb::tuple one_for_each_parameter(nb::handle kernel, nb::handle values) const;
  runtime::Candidate candidate_for(nb::handle kernel, nb::handle grid, const Arguments& arguments) const;
  const runtime::CompiledKernel& find_or_compile(nb::handle kernel, const Arguments& arguments,
                                                 const ir::Grid& grid,
                                                 const runtime::Destination& destination,
                                                 const Choices& choices);

  std::string name_;
  Language language_;
  std::vector<Annotation> parameters_;
  runtime::KernelCache compiled_;
  runtime::OnceMap<transform::LaunchQuestions> questions_;  ///< By a key that lacks their answers.
};

/// anytile.launch. Python code runs only for a specialisation that is new to this process.
void launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend,
            const Choices& choices);
/// What cuTile's own tuner calls, for the seconds of one launch.
double time_launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, double seconds,
                   bool flushes_l2);
/// What anytile.tune calls. `show` is given each state of the progress bar.
std::vector<Trial> tune(nb::handle stream, nb::handle kernel, const Launches& launches, nb::handle backend,
                        const TuningOptions& options, nb::handle show);

/// Calls `use` with the launch's IR and arguments, without the GIL. It may write to the arrays only if
/// `runs`.
void lend_launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend,
                 bool runs, const LaunchUser& use);

/// anytile.specialise
Bundle specialise(nb::handle kernel, nb::handle values);

/// StoredKernel.prepare
Code prepare(const StoredKernel& kernel, nb::handle values, nb::handle backend);

/// A launch on the host is done when it returns, so this waits for a stream that was given for one.
runtime::Destination destination_for(nb::handle backend_name, runtime::Place arrays, LaunchStream& stream);

}  // namespace anytile::python
