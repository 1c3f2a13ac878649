#pragma once

#include "frontend/cpp/recording.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/launch/erased_arguments.h"
#include "runtime/tune/tuning.h"

namespace anytile::runtime {

/// A kernel written in C++, and its compiled specialisations.
class RecordedKernel {
 public:
  RecordedKernel(std::string name, std::vector<detail::Parameter> parameters,
                 std::function<void(detail::Arguments)> body);
  /// It shares the recordings of `other`.
  RecordedKernel(const RecordedKernel& other, const Hints& hints);

  void launch(const Destination& destination, const ir::Grid& grid, detail::Arguments arguments,
              const Choices& choices) const;
  Candidate candidate(const Destination& destination, const ir::Grid& grid,
                      detail::Arguments arguments) const;
  void prepare(const Destination& destination, detail::Arguments arguments) const;
  Variant specialise(detail::Arguments arguments) const;

 private:
  struct Source {
    std::string name;
    std::vector<detail::Parameter> parameters;
    std::function<void(detail::Arguments)> body;
    OnceMap<language::Recording> recordings;  ///< By constants.
  };

  ErasedArguments flatten(detail::Arguments arguments) const;
  void add_constants_to_key(std::string& key, detail::Arguments arguments) const;
  const language::Recording& recording_for(detail::Arguments arguments) const;
  ir::Function function_for(detail::Arguments arguments, const FlatArguments& flat) const;
  const CompiledKernel& compiled_for(const Destination& destination, detail::Arguments arguments,
                                     const FlatArguments& flat, const Choices& choices = {}) const;

  std::shared_ptr<Source> source_;
  ir::Hints hints_;
  KernelCache compiled_;
};

}  // namespace anytile::runtime
