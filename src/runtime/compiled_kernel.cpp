#include "runtime/compiled_kernel.h"

#include <cstdio>

#include "ir/support.h"
#include "runtime/staging.h"

namespace anytile::runtime {
namespace {

constexpr uint64_t kWordBytes = sizeof(uint64_t);

uint64_t address_of(const std::vector<uint64_t>& words, size_t first = 0) {
  return reinterpret_cast<uint64_t>(words.data() + first);
}

}  // namespace

CompiledKernel::CompiledKernel(ir::Function function, Backend backend, int gpu)
    : function_(std::move(function)),
      effects_(function_),
      log_(function_),
      uses_log_(!log_.empty() && backend != Backend::Check),
      executable_(make_executable(function_, backend, gpu)) {}

void CompiledKernel::mark_written_arrays(ir::Signature& signature) const {
  for (ir::ArrayParameter& array : signature.arrays) array.written = effects_.writes(array.origin());
}

void CompiledKernel::launch(const Launch& launch) const {
  if (ir::block_count(launch.grid) == 0) return;
  const bool is_in_reach = executable_->reaches(launch.arrays);
  if (is_in_reach && !uses_log_ && launch.signature.lists.empty()) return executable_->run(launch, nullptr);

  // One allocation holds the copied arrays, then the words of the lists, then the log.
  static const ir::Signature no_arrays;
  const Staging staging(is_in_reach ? no_arrays : launch.signature, launch.arguments);
  const size_t parameters = function_.body.arguments.size();
  const uint64_t list_bytes = (launch.arguments.size() - parameters) * kWordBytes,
                 log_offset = staging.bytes() + list_bytes;
  const std::unique_ptr<LaunchMemory> memory =
      executable_->allocate(launch, log_offset + (uses_log_ ? log_.words() * kWordBytes : 0));
  staging.copy_in(
      [&](uint64_t address, uint64_t offset, uint64_t bytes) { memory->write(offset, address, bytes); });

  std::vector<uint64_t> words = staging.arguments_at(memory->base());
  for (const ir::ListParameter& list : launch.signature.lists)
    words[list.pointer] = memory->base() + staging.bytes() + (list.first_word - parameters) * kWordBytes;
  if (list_bytes > 0) memory->write(staging.bytes(), address_of(words, parameters), list_bytes);
  if (uses_log_) {
    memory->write(log_offset, address_of(std::vector<uint64_t>(log_.header_words())),
                  log_.header_words() * kWordBytes);
    words.insert(words.begin() + static_cast<int64_t>(parameters), memory->base() + log_offset);
  }
  executable_->run({launch.grid, launch.signature, words, launch.arrays, launch.stream}, memory.get());

  const auto read = [&](uint64_t address, uint64_t offset, uint64_t bytes) {
    memory->read(address, offset, bytes);
  };
  if (launch.arrays.gpu)
    staging.copy_out(read);
  else
    staging.copy_out_elements(read);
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
