// Shades a triangle with a red, a green and a blue corner: example_triangle triangle.png
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image_write.h>

#include "example.h"

using namespace anytile;

struct Point {
  float x, y;
};

constexpr int kWidth = 400, kHeight = 300, kTile = 32;
constexpr std::array<Point, 3> kCorners{{{200, 20}, {30, 280}, {370, 280}}};

/// Twice the signed area between an edge and a point. It serves the host's numbers and tiles alike.
auto area(Point from, Point to, const auto& x, const auto& y) {
  return (to.x - from.x) * (y - from.y) - (to.y - from.y) * (x - from.x);
}

void shade(Array<uint32_t, 2> pixels) {
  auto y = expand_dims(block_id(0) * kTile + arange(kTile), 1) + 0.5;
  auto x = block_id(1) * kTile + arange(kTile) + 0.5;
  auto colour = full<uint32_t>({kTile, kTile}, 0xff000000);
  auto is_inside = ones<bool>({kTile, kTile});
  for (int corner = 0; corner < 3; ++corner) {
    const Point own = kCorners[corner], from = kCorners[(corner + 1) % 3], to = kCorners[(corner + 2) % 3];
    auto weight = area(from, to, x, y) / area(from, to, own.x, own.y);
    is_inside &= weight >= 0;
    colour |= astype<uint32_t>(255 * maximum(weight, 0) + 0.5) << 8 * corner;
  }
  store(pixels, {block_id(0), block_id(1)}, where(is_inside, colour, 0));
}

int main(int count, char** words) try {
  const std::string file = count > 1 ? words[1] : "triangle.png";
  const Stream stream;
  const Buffer<uint32_t, 2> pixels(stream.device(), {kHeight, kWidth});
  stream.launch(kernel("shade", shade), {ceil_div(kHeight, kTile), ceil_div(kWidth, kTile)}, pixels);
  if (!stbi_write_png(file.c_str(), kWidth, kHeight, 4, stream.read(pixels).data(), 0))
    throw std::runtime_error("cannot write " + file);
  std::cout << "wrote " << file << '\n';
} catch (const std::exception& error) {
  return example::report(error);
}
