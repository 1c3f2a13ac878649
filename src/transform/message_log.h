// print and assert, for every compiled backend at once.
//
// `log_messages` turns them into atomics and stores on a log, which the kernel gets as one more parameter.
// The host zeroes the log's header before a launch and reads it after. In i64 words, the log holds:
//
//   - how many words of records the kernel wanted to write;
//   - for each message, 0, or the complement of (block << 24 | element) for its first failed assertion;
//   - the records: a message's number plus one, then the bits of each element that it prints.
#pragma once

#include "ir/launch.h"
#include "transform/passes.h"

namespace anytile::transform {

void log_messages(ir::Function& function);

/// Defines the token of a `print` that has been replaced. What replaces it stays out of the kernel's own
/// order of accesses, which would keep loads from starting early.
void pass_token_on(const ir::Op& print, Rewriter& out);

/// Replaces an `assert` with a branch, in which `report` is given the row-major position of the first element
/// that fails. The tile block then stops, because assertions often guard an access.
void branch_on_failure(const ir::Op& assertion, Rewriter& out,
                       const std::function<void(Rewriter& failed, ir::Value element)>& report);

/// Reads a kernel's log. It takes the function as it was before `log_messages`.
class MessageLog {
 public:
  static constexpr int64_t kRecordWords = int64_t{1} << 22;

  explicit MessageLog(const ir::Function& function);

  bool empty() const { return messages_.empty(); }
  int64_t header_words() const { return 1 + std::ssize(messages_); }
  int64_t words() const { return empty() ? 0 : header_words() + (has_print_ ? kRecordWords : 0); }
  int64_t number_of(const ir::Op& message) const;

  /// The text of the print records. `records` holds the `wanted` words that the kernel wrote, or as many as
  /// fit in the log.
  std::string printed(std::span<const uint64_t> records, uint64_t wanted) const;
  /// Throws for the failed assertion of the lowest tile block, if there is one.
  void require_no_failure(std::span<const uint64_t> header, const ir::Grid& grid) const;

 private:
  const ir::Function& function_;
  std::vector<const ir::Op*> messages_;
  bool has_print_ = false;
};

}  // namespace anytile::transform
