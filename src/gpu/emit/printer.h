#pragma once

#include "codegen/emit/prelude.h"
#include "codegen/emit/source_writer.h"
#include "gpu/thread/thread_program.h"

namespace anytile::codegen::gpu {

/// Spells a ThreadProgram. It decides nothing; a subclass supplies the words of its dialect.
class Printer {
 public:
  Printer(const ir::Function& function, const Target& target, const ThreadProgram& program)
      : function_(function), target_(target), program_(program) {}
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  virtual ~Printer() = default;

  std::string source(std::string_view entry);

 protected:
  virtual void print_kernel(std::string_view entry) = 0;
  /// A typed pointer to an `address`, or to a byte offset in shared memory.
  virtual Expr global_pointer(std::string_view type, const Expr& address) const {
    return fmt::format("({}*)({})", type, address);
  }
  virtual Expr shared_pointer(std::string_view type, const Expr& offset) const {
    return fmt::format("({}*)(shared + {})", type, offset);
  }
  virtual Expr stable_load(const Expr& pointer) const { return "*" + pointer; }
  virtual std::string_view global_qualifier() const { return ""; }
  virtual Expr launched_block(int axis) const = 0;
  virtual Expr launched_blocks() const = 0;

  virtual void print(const Shuffle& shuffle) = 0;
  virtual void print(const Sync& sync) = 0;
  virtual void print(const MatrixProduct& product) = 0;
  // A dialect never meets these, or has nothing to say, unless it has a target that needs them.
  virtual void print(const Wgmma& /*product*/) {}
  virtual void print(const MatrixLoad& /*load*/) {}
  virtual void print(const AsyncCopy& /*copy*/) {}
  virtual void print(const Pin& /*pin*/) {}
  virtual void print(const ChannelStep& /*step*/) {}
  virtual void print(const TensorCopy& /*copy*/) {}
  virtual void print(const MatrixStore& /*store*/) {}
  virtual void print_remote_store(const Access& /*store*/, std::string_view /*word*/,
                                  const Expr& /*pointer*/) {}

  /// The parameters that every dialect has; see LaunchPlan.
  std::string common_parameters() const;
  /// Runs one role for this launched block's share of the grid.
  void print_blocks(bool is_producer = false);
  /// Opens a resident block's loop, which defines `block`.
  virtual void open_block_loop(bool is_producer);
  void print_call(Helper helper, const MatrixProduct& product);
  void open_register_loop(int64_t count, bool is_rolled = false);

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    out_.line(fmt::format(format, std::forward<Args>(args)...));
  }

  const ir::Function& function_;
  const Target& target_;
  const ThreadProgram& program_;
  SourceWriter out_;
  std::vector<Helper> helpers_;

 private:
  void print(const Statements& statements);
  void print(const Code& code) { out_.line(code.text); }
  void print(const Registers& registers);
  void print(const Scope& scope);
  void print(const Jump& jump);
  void print(const Hold& /*hold*/) {}
  void print(const Access& access);

  std::string_view next_block_label_;
};

std::string print_cuda(const ir::Function& function, const Target& target, const ThreadProgram& program,
                       std::string_view entry);
std::string print_hip(const ir::Function& function, const Target& target, const ThreadProgram& program,
                      std::string_view entry);
std::string print_opencl(const ir::Function& function, const Target& target, const ThreadProgram& program,
                         std::string_view entry);

/// The type that moves so many bytes at once.
std::string_view word_type(int64_t bytes);

/// Those that compute, and the producer's.
int launched_threads(const ThreadProgram& program);

}  // namespace anytile::codegen::gpu
