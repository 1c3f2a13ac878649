#include <anytile/anytile.h>

#include <iostream>

using namespace anytile;

int main() try {
  auto add = kernel([](Array<float, 1> a, Array<float, 1> b, Array<float, 1> c) {
    auto i = block_id(0);
    store(c, {i}, load(a, {i}, {1024}) + load(b, {i}, {1024}));
  });

  const int n = 5000;
  std::vector<float> a(n, 1), b(n, 2), c(n);
  Stream stream;
  stream.launch(add, {ceil_div(n, 1024)}, a, b, c);
  std::cout << "1 + 2 = " << c.back() << " on " << stream.device().name() << '\n';
  return c == std::vector<float>(n, 3) ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
