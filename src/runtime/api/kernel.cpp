#include "anytile/kernel.h"

#include "runtime/launch/recorded_kernel.h"

namespace anytile::detail {

using runtime::RecordedKernel;

ErasedKernel::ErasedKernel(std::string name, std::vector<Parameter> parameters,
                           std::function<void(Arguments)> body)
    : ErasedKernel(
          std::make_shared<RecordedKernel>(std::move(name), std::move(parameters), std::move(body))) {}

ErasedKernel ErasedKernel::with_hints(const Hints& hints) const {
  return ErasedKernel(std::make_shared<RecordedKernel>(*kernel_, hints));
}

void ErasedKernel::prepare(Device device, Arguments arguments) const {
  kernel_->prepare({device.backend(), device.index()}, arguments);
}

Bundle ErasedKernel::specialise(Arguments arguments) const {
  return Bundle({{kernel_->specialise(arguments)}});
}

}  // namespace anytile::detail
