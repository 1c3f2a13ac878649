#include <iostream>

#include "cli/command_line.h"

int main(int count, char** words) {
  return anytile::cli::run({words + 1, words + count}, std::cout, std::cerr);
}
