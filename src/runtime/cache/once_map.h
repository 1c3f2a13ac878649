#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "support/interrupts.h"

namespace anytile::runtime {

/// Values that are slow to make, and that any thread may ask for. Each is made once, while others can be
/// looked up; if that throws, the next to ask tries again.
template <typename T>
class OnceMap {
 public:
  /// Null unless it has been made. This never waits for a `make`.
  const T* find(const std::string& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() && found->second.is_made ? found->second.value.get() : nullptr;
  }

  /// `make` returns a std::unique_ptr<T>.
  template <typename Make>
  const T& find_or_make(const std::string& key, const Make& make) const {
    Entry& entry = entry_for(key);
    if (!entry.is_made.load(std::memory_order_acquire)) {
      const auto lock = lock_interruptibly(entry.mutex);
      if (!entry.value) entry.value = make();
      entry.is_made.store(true, std::memory_order_release);
    }
    return *entry.value;
  }

 private:
  struct Entry {
    std::timed_mutex mutex;
    std::unique_ptr<T> value;
    std::atomic<bool> is_made = false;
  };

  Entry& entry_for(const std::string& key) const {
    const std::lock_guard lock(mutex_);
    return entries_[key];
  }

  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, Entry> entries_;
};

template <typename T>
void add_to_key(std::string& key, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace anytile::runtime
