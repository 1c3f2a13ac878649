#include <iostream>

#include "cli/tileiras.h"

int main(int count, char** words) {
  return anytile::cli::run_as_tileiras({words + 1, words + count}, std::cout, std::cerr);
}
