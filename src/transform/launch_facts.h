// What a kernel's pointer arithmetic needs to be true of a launch, before it can become vector and view
// accesses.
//
// The types cannot say that `block * 128` is not negative, or that `rows % m` never wraps round: that depends
// on the arguments and the grid. So the kernel is compiled for the answers to a few such questions, and each
// launch works them out anew, by interval arithmetic on the host. Sizes seldom change an answer.
#pragma once

#include <string>
#include <vector>

#include "analysis/intervals.h"
#include "ir/function.h"
#include "ir/launch.h"

namespace anytile::transform {

class LaunchQuestions {
 public:
  explicit LaunchQuestions(ir::Function kernel);
  LaunchQuestions(const LaunchQuestions&) = delete;
  LaunchQuestions& operator=(const LaunchQuestions&) = delete;

  /// Appends a letter for each question. The letters are the kernel's `launch_facts` attribute.
  void answer(const ir::Signature& signature, ir::Arguments words, const ir::Grid& grid,
              std::string& answers) const;
  /// The kernel, for launches that give these answers.
  ir::Function specialised(std::string_view answers) &&;

 private:
  enum class Kind : uint8_t {
    SmallArray,  ///< Has the array of this pointer parameter under 2^31 elements?
    Sign,        ///< Is this scalar positive, or at least not negative, and far from overflow?
    Remainder,   ///< Is the dividend always below the divisor?
    Selection,   ///< Does the condition always hold?
    SingleTrip,  ///< Does the loop run exactly once?
    FewBlocks,   ///< Must each tile block hide the latency of its loops' loads by itself?
  };
  struct Question {
    Kind kind;
    ir::Value value = {};
    const ir::Op* op = nullptr;
  };
  /// Works out the interval of `result`: a parameter if there is no `op`, and the counter of a loop.
  struct Step {
    ir::Value result;
    const ir::Op* op = nullptr;
    size_t index = 0;  ///< Among the parameters, or the results.
  };
  using Intervals = std::vector<analysis::Interval>;

  void ask();
  analysis::Interval evaluate(const Step& step, const Intervals& known, ir::Arguments words,
                              const ir::Grid& grid) const;
  char answer_to(const Question& question, const Intervals& known, const ir::Grid& grid) const;

  ir::Function kernel_;
  std::vector<Step> steps_;
  std::vector<Question> questions_;
};

/// The pass that uses a kernel's `launch_facts`, if it has them.
void use_launch_facts(ir::Function& function);

}  // namespace anytile::transform
