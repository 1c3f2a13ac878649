#include "anytile/bundle.h"

#include "platform/files.h"
#include "runtime/bundle/kernel_variants.h"
#include "support/support.h"

namespace anytile {

std::string to_string(const Code& code) {
  if (code.kind == Code::Kind::TileIr) return "Tile IR";
  return fmt::format("{} for {}", code.kind == Code::Kind::Ptx ? "PTX" : "machine code", code.target);
}

Code StoredKernel::prepare_erased(Device device, detail::Arguments arguments) const {
  return variants_->prepare({device.backend(), device.index()}, arguments);
}

Bundle::Bundle(runtime::Bundle contents)
    : contents_(std::make_shared<runtime::Bundle>(runtime::Bundle{std::move(contents.variants)})) {}

Bundle Bundle::from_bytes(std::string_view bytes) { return Bundle(runtime::read_bundle(bytes)); }

Bundle Bundle::load(const std::filesystem::path& file) {
  const std::string bytes = platform::read_file(file);
  try {
    return from_bytes(bytes);
  } catch (const Error& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

Bundle Bundle::compile(const std::vector<std::string>& targets) const {
  runtime::Bundle compiled = *contents_;
  for (runtime::Variant& variant : compiled.variants)
    for (const std::string& target : targets) runtime::compile(variant, target);
  return Bundle(std::move(compiled));
}

Bundle Bundle::operator+(const Bundle& other) const {
  runtime::Bundle both = *contents_;
  size_t modules = 0;
  for (const runtime::Variant& variant : both.variants) modules = std::max(modules, variant.module + 1);
  for (const runtime::Variant& variant : other.contents_->variants)
    both.variants.emplace_back(variant).module += modules;
  return Bundle(std::move(both));
}

void Bundle::save(const std::filesystem::path& file) const { platform::write_file(file, bytes()); }

std::string Bundle::bytes() const { return runtime::write_bundle(*contents_); }

std::string Bundle::bytecode() const {
  runtime::Bundle stored = *contents_;
  for (runtime::Variant& variant : stored.variants) runtime::forget_source_folders(variant.function);
  return runtime::write_bytecode(stored);
}

std::vector<std::string> Bundle::names() const { return runtime::names_in(*contents_); }

StoredKernel Bundle::kernel(std::string_view name) const {
  return StoredKernel(std::make_shared<runtime::KernelVariants>(*contents_, name));
}

}  // namespace anytile
