#include "cpu/outliner.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '.'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Words, numbers, whole directives, and the single characters between them.
std::vector<std::string_view> split_into_tokens(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    size_t end = text[0] == '#' ? text.find('\n') : 1;
    const auto is_exponents_sign = [&] {
      return is_digit(text[0]) && text[end - 1] == 'e' && (text[end] == '-' || text[end] == '+');
    };
    while (is_word_character(text[0]) && end < text.size() &&
           (is_word_character(text[end]) || is_exponents_sign()))
      ++end;
    tokens.push_back(text.substr(0, end));
    text.remove_prefix(tokens.back().size());
  }
  return tokens;
}

/// The C type of a constant of the kernel's, which `literal` spells with a suffix. Empty for any other token.
std::string_view type_of_constant(std::string_view token) {
  if (!is_digit(token[0])) return "";
  return token.ends_with("ul")                              ? "u64"
         : token.ends_with('u')                             ? "u32"
         : token.ends_with('f') && !token.starts_with("0x") ? "f32"
                                                            : "";
}

/// As `Lowering::fresh` and `Lowering::name` make them.
bool is_made_up_name(std::string_view token) {
  const size_t stem = token.find_last_not_of("0123456789");
  return !is_digit(token[0]) && !token.starts_with("at_") && stem + 1 < token.size() &&
         (token[stem] == '_' || (stem == 0 && token[0] == 'v'));
}

}  // namespace

std::string Outliner::call_for(std::string_view block,
                               const std::map<std::string, std::string, std::less<>>& types) {
  const std::vector<std::string_view> tokens = split_into_tokens(block);
  std::map<std::string_view, size_t> numbers;
  std::vector<std::string> arguments, parameters, constants;
  std::string key;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view token = tokens[i];
    const auto variable = types.find(token);
    if (const std::string_view type = type_of_constant(token); !type.empty()) {
      constants.emplace_back(token);
      key += type;
    } else if (variable != types.end() || is_made_up_name(token)) {
      const auto [entry, is_new] = numbers.try_emplace(token, numbers.size());
      // The block's own variables first appear where they are given a value.
      const bool is_declared_here = i + 3 < tokens.size() && tokens[i + 2] == "=" && tokens[i + 3] == " ";
      if (is_new && variable != types.end() && !is_declared_here) {
        if (i + 3 < tokens.size() && tokens[i + 2] == "+" && tokens[i + 3] == "=")
          throw std::logic_error(fmt::format("a nest changes {}, which it takes by value", token));
        arguments.emplace_back(token);
        parameters.push_back(fmt::format("{} {}", variable->second, token));
        key += variable->second;
      }
      key += fmt::format("${}", entry->second);
    } else if (!token.starts_with("#line")) {
      key += token;
    }
  }

  Kind& kind = kinds_.try_emplace(key, Kind{constants, {}}).first->second;
  std::vector<bool> differs(constants.size());
  for (size_t i = 0; i < constants.size(); ++i) differs[i] = constants[i] != kind.constants[i];
  std::string body;
  for (size_t count = 0; const std::string_view token : tokens) {
    if (type_of_constant(token).empty() || !differs[count++]) {
      body += token;
      continue;
    }
    body += fmt::format("constant{}", count);
    arguments.emplace_back(token);
    parameters.push_back(fmt::format("{} constant{}", type_of_constant(token), count));
  }
  std::string& name = kind.functions[differs];
  if (name.empty()) {
    name = fmt::format("nest{}", count_++);
    functions_ += fmt::format("static __attribute__((noinline)) void {}({})\n{}", name,
                              fmt::join(parameters, ", "), body);
  }
  return fmt::format("{}({});", name, fmt::join(arguments, ", "));
}

}  // namespace anytile::codegen::cpu
