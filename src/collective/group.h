// The implementation of `Communicator`, in C++ and in Python.
#pragma once

#include <atomic>

#include "collective/agreement.h"

namespace anytile::collective {

class DenseArrays;

/// A call is checked, its arrays are made dense, the ranks agree on it, and an engine runs it. Whatever goes
/// wrong before the last step leaves the group as it was; a failure of an engine ends it.
class Group {
 public:
  Group(Device device, const CommunicatorOptions& options);

  Seat seat() const { return hosts_.seat; }
  Device device() const { return device_; }

  void run(const Call& call);
  void synchronize();

 private:
  /// Whether other ranks are asked before this call is made.
  bool compares(const Call& call) const;
  // These have either a fault or arrays, and return what a rank objected to.
  std::optional<std::string> run_among_all(const Call& call, const std::optional<Intent>& fault,
                                           const std::optional<DenseArrays>& arrays);
  std::optional<std::string> run_between_peers(const Call& call, const std::optional<Intent>& fault,
                                               const std::optional<DenseArrays>& arrays);

  /// Throws unless the group is usable and idle. It is busy for as long as the result lives.
  auto take_turn(std::string_view name);
  /// Runs a step that uses an engine.
  template <typename Step>
  auto communicate(std::string_view name, const Step& step);
  /// Puts the call's name and this rank before a message.
  std::string located(std::string_view name, std::string_view message) const;
  Engine& engine() const { return gpus_ ? *gpus_ : *hosts_.engine; }

  Device device_;
  CommunicatorOptions options_;
  Hosts hosts_;
  std::unique_ptr<Engine> gpus_;
  std::atomic<bool> is_busy_ = false;
  bool has_failed_ = false;
};

}  // namespace anytile::collective
