// Triton's IR as its text gives it, before any operation has a meaning.
#pragma once

#include <map>

#include "ir/function.h"

namespace anytile::triton {

struct Type {
  ir::Type tile;  ///< For a tensor descriptor, that of its blocks.
  bool is_descriptor = false;
  bool is_unsigned = false;  ///< Only a descriptor says so.
};

struct Attribute {
  std::string text;                     ///< A word, a number or a string.
  std::vector<std::string> items = {};  ///< Those of an `array<>` or a `dense<>`.
};
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Argument {
  std::string name;
  Type type = {};
  Attributes attributes = {};
};

struct Block;
using Region = std::vector<Block>;

/// Every operation's own syntax is read into these same parts.
struct Operation {
  std::string name;
  int64_t line = 0;                   ///< Of the text.
  std::vector<std::string> results;   ///< A group such as %x:2 is "%x#0" and "%x#1".
  std::vector<std::string> operands;  ///< In the order of the text.
  std::vector<Argument> arguments;    ///< Of its first region, where it names them in its own line.
  std::vector<Attribute> words;       ///< Keywords, numbers, strings and symbols that stand alone.
  Attributes attributes;              ///< `name = value`, in braces or not.
  std::vector<Type> types;            ///< In the order of the text, so a result's is the last.
  std::vector<std::pair<std::string, size_t>> successors;  ///< Each label, and where its operands start.
  std::optional<size_t> scales_after;  ///< Of `tt.dot_scaled`: how many operands precede the first `scale`.
  std::vector<Region> regions;
  std::string location;  ///< A key of `Module::places`.

  /// Empty if it has none.
  std::string_view attribute(std::string_view key) const {
    const auto found = attributes.find(key);
    return found == attributes.end() ? std::string_view() : found->second.text;
  }
  std::string_view word(size_t i) const { return i < words.size() ? words[i].text : std::string_view(); }
};

struct Block {
  std::string label;
  std::vector<Argument> arguments;
  std::vector<Operation> operations;
};

/// A line of a file, or other places: a callee's and then its caller's.
struct Place {
  std::optional<ir::SourceLine> line;
  std::vector<std::string> parts;
};

struct Module {
  std::vector<Operation> functions;
  std::map<std::string, Place> places;

  /// Without the lines in Triton's own library, unless there are no others.
  ir::Location location_of(const Operation& operation) const;
};

/// Throws an error that names the line.
Module parse(std::string_view text);

}  // namespace anytile::triton
