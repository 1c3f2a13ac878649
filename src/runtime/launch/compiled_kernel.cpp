#include "runtime/launch/compiled_kernel.h"

#include <cstdio>

#include "codegen/choices.h"
#include "platform/gpu/deferred_errors.h"
#include "runtime/debug/profile.h"
#include "runtime/launch/failures.h"
#include "runtime/launch/staging.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

constexpr uint64_t kWordBytes = sizeof(uint64_t);

uint64_t address_of(const std::vector<uint64_t>& words, size_t first = 0) {
  return reinterpret_cast<uint64_t>(words.data() + first);
}

}  // namespace

CompiledKernel::CompiledKernel(ir::Function function, Backend backend, int gpu, const TargetCode* code,
                               std::shared_ptr<ModuleGlobals> globals)
    : parameter_count_(function.body.arguments.size()),
      stored_code_(code),
      watcher_(function, backend),
      function_(std::move(function)),
      statics_(transform::place_static_memory(function_)),
      globals_(std::move(globals)),
      effects_(function_),
      log_(function_),
      uses_log_(!log_.empty() && backend != Backend::Check),
      executable_(profiled(function_, backend, gpu,
                           [&] { return make_executable(function_, backend, gpu, code); })) {}

std::unique_ptr<CompiledKernel> compile_kernel(ir::Function function, const Destination& destination,
                                               const Choices& choices) {
  codegen::pin(function, choices);
  return std::make_unique<CompiledKernel>(std::move(function), destination.backend, destination.gpu);
}

void CompiledKernel::launch(const Launch& launch) const try {
  platform::raise_deferred_errors();
  if (ir::block_count(launch.grid) == 0) return;
  if (watcher_.wants(launch)) return watcher_.launch(*this, launch);
  if (executable_->reaches(launch.arrays) && launch.signature.lists.empty() && statics_.empty() && !uses_log_)
    return executable_->run(launch, nullptr);
  const auto lock = statics_.places.empty() ? std::unique_lock<std::mutex>() : globals_->lock();
  globals_->load(statics_);
  launch_with_own_memory(launch);
} catch (...) {
  rethrow_with_name(function_.name);
}

/// One allocation holds the copied arrays, the static memory, the words of the lists, and the log.
void CompiledKernel::launch_with_own_memory(const Launch& launch) const {
  ir::Signature staged = executable_->reaches(launch.arrays) ? ir::Signature{} : launch.signature;
  for (ir::ArrayParameter& array : staged.arrays) array.written = effects_.writes(array.origin());
  const Staging staging(staged, launch.arguments);
  std::string& globals = statics_.globals;
  const uint64_t static_bytes = globals.size() + statics_.bytes_per_block * ir::block_count(launch.grid);
  const uint64_t list_bytes = (launch.arguments.size() - parameter_count_) * kWordBytes;
  const uint64_t lists_offset = staging.bytes() + static_bytes, log_offset = lists_offset + list_bytes;
  const std::unique_ptr<LaunchMemory> memory =
      executable_->allocate(launch, log_offset + (uses_log_ ? log_.words() * kWordBytes : 0));
  staging.copy_in(
      [&](uint64_t address, uint64_t offset, uint64_t bytes) { memory->write(offset, address, bytes); });

  std::vector<uint64_t> words = staging.arguments_at(memory->base());
  for (const ir::ListParameter& list : launch.signature.lists)
    words[list.pointer] = memory->base() + lists_offset + (list.first_word - parameter_count_) * kWordBytes;
  if (list_bytes > 0) memory->write(lists_offset, address_of(words, parameter_count_), list_bytes);
  if (!globals.empty())
    memory->write(staging.bytes(), reinterpret_cast<uint64_t>(globals.data()), globals.size());
  if (uses_log_)
    memory->write(log_offset, address_of(std::vector<uint64_t>(log_.header_words())),
                  log_.header_words() * kWordBytes);

  // The passes added their parameters after the caller's.
  ir::Signature signature = launch.signature;
  size_t added = parameter_count_;
  const auto add_parameter = [&](uint64_t offset) {
    for (ir::ArrayParameter& array : signature.arrays) {
      array.pointer += array.list.has_value();
      if (array.shape) ++*array.shape;
    }
    words.insert(words.begin() + static_cast<int64_t>(added++), memory->base() + offset);
  };
  if (!statics_.empty()) {
    signature.lists.push_back({added, 0, static_bytes / kWordBytes});  // so that check knows its bounds
    add_parameter(staging.bytes());
  }
  if (uses_log_) add_parameter(log_offset);
  executable_->run({launch.grid, signature, words, launch.arrays, launch.stream, launch.context, launch.task},
                   memory.get());

  const auto read = [&](uint64_t address, uint64_t offset, uint64_t bytes) {
    memory->read(address, offset, bytes);
  };
  if (launch.arrays.gpu)
    staging.copy_out(read);
  else
    staging.copy_out_elements(read);
  if (!globals.empty()) read(reinterpret_cast<uint64_t>(globals.data()), staging.bytes(), globals.size());
  globals_->store(statics_);
  if (uses_log_) report_messages(launch, *memory, log_offset);
}

void CompiledKernel::report_messages(const Launch& launch, const LaunchMemory& memory,
                                     uint64_t log_offset) const {
  const auto read = [&](uint64_t first, uint64_t count) {
    std::vector<uint64_t> words(count);
    if (count > 0) memory.read(address_of(words), log_offset + first * kWordBytes, count * kWordBytes);
    return words;
  };
  const std::vector<uint64_t> header = read(0, log_.header_words());
  const std::string text = log_.printed(
      read(header.size(), std::min<uint64_t>(header[0], log_.words() - header.size())), header[0]);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
  log_.require_no_failure(header, launch.grid);
}

}  // namespace anytile::runtime
