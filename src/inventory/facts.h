// What is known of a device, for people and for programs at once.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "anytile/device.h"
#include "codegen/target.h"
#include "inventory/units.h"

namespace anytile::inventory {

using Names = std::vector<std::string>;

struct Fact {
  std::string label;  ///< Of its row in the table, which the facts next to it may share.
  std::string key;    ///< In JSON.
  std::variant<std::monostate, bool, int64_t, double, std::string, Names> value;
  std::string text;  ///< In that row. It may be empty.
};

/// `pattern` has a `{}` for the value. A missing value is null in JSON, and leaves the table alone.
class Facts {
 public:
  /// Starts a row.
  Facts& row(std::string label) {
    label_ = std::move(label);
    return *this;
  }
  Facts& number(std::string key, std::optional<int64_t> value, std::string_view pattern = "{}") {
    return add(std::move(key), value, pattern, std::to_string(value.value_or(0)));
  }
  Facts& bytes(std::string key, std::optional<int64_t> value, std::string_view pattern = "{}") {
    return add(std::move(key), value, pattern, in_bytes(value.value_or(0)));
  }
  Facts& amount(std::string key, std::optional<double> value, std::string_view unit,
                std::string_view pattern = "{}") {
    return add(std::move(key), value, pattern, in_units(value.value_or(0), unit));
  }
  Facts& text(std::string key, const std::optional<std::string>& value, std::string_view pattern = "{}") {
    return add(std::move(key), value, pattern, value.value_or(""));
  }
  Facts& flag(std::string key, std::optional<bool> value, std::string_view yes = "yes",
              std::string_view no = "no") {
    return add(std::move(key), value, value.value_or(false) ? yes : no, "");
  }
  Facts& names(std::string key, const Names& value, std::string_view none = "none") {
    return add(std::move(key), std::optional(value), value.empty() ? none : "{}",
               fmt::format("{}", fmt::join(value, ", ")));
  }

  const std::vector<Fact>& all() const { return facts_; }
  /// Zero if it is missing.
  int64_t number_named(std::string_view key) const {
    const auto found = std::ranges::find(facts_, key, &Fact::key);
    const int64_t* number = found == facts_.end() ? nullptr : std::get_if<int64_t>(&found->value);
    return number ? *number : 0;
  }

 private:
  template <typename T>
  Facts& add(std::string key, const std::optional<T>& value, std::string_view pattern,
             const std::string& spelled) {
    Fact& fact = facts_.emplace_back(Fact{label_, std::move(key), {}, ""});
    if (value)
      std::tie(fact.value, fact.text) = std::pair(*value, fmt::format(fmt::runtime(pattern), spelled));
    return *this;
  }

  std::string label_;
  std::vector<Fact> facts_;
};

/// Throws if the device's library does not answer.
Facts facts_of(Device device);

// Each of these is what `facts_of` gives for one backend.
Facts facts_of_cpu();
Facts facts_of_nvidia(int index);
Facts facts_of_amd(int index);

struct OpenClDevice {
  std::string name;
  bool is_chosen;  ///< The backend uses this one.
  Facts facts;
};

std::vector<OpenClDevice> opencl_devices();

/// The operand types for which anytile uses a target's MMA instructions.
Names matrix_types(const codegen::Target& target);

}  // namespace anytile::inventory
