// The facts of NVIDIA's and AMD's GPUs. Their libraries number only those that this process may see.
#include "inventory/facts.h"
#include "platform/cuda/driver.h"
#include "platform/cuda/gpu.h"
#include "platform/hip/hip.h"
#include "platform/hip/runtime.h"
#include "platform/nvml/nvml.h"
#include "runtime/launch/native_target.h"

namespace anytile::inventory {
namespace {

namespace cuda = platform::cuda;
namespace hip = platform::hip;
using fmt::format;
using Number = std::optional<int64_t>;

std::optional<bool> is_set(Number number) { return number ? std::optional(*number != 0) : std::nullopt; }

std::optional<double> hertz_of(Number kilohertz) {
  return kilohertz ? std::optional(1e3 * static_cast<double>(*kilohertz)) : std::nullopt;
}

Names matrix_types_of(Backend backend, int index) try {
  return matrix_types(runtime::native_target(backend, index, runtime::Options::from_environment()).target);
} catch (const Error&) {
  return {};  // The device's own line says why it has no target.
}

Names peers_of(platform::Gpu gpu, const std::function<bool(int peer)>& reaches) {
  Names peers;
  for (int peer = 0; peer < api_of(gpu.vendor).device_count(); ++peer)
    if (peer != gpu.index && reaches(peer)) peers.push_back(to_string(platform::Gpu{gpu.vendor, peer}));
  return peers;
}

struct CudaQueries {
  platform::SharedLibrary library = cuda::driver().library;
  ANYTILE_IMPORT(cuDeviceTotalMem);
  ANYTILE_IMPORT(cuDeviceGetUuid);
  ANYTILE_IMPORT(cuDeviceGetPCIBusId);
  ANYTILE_IMPORT(cuDeviceCanAccessPeer);
};

std::string uuid_of(const CudaQueries& queries, int index) {
  CUuuid uuid{};
  cuda::check(queries.cuDeviceGetUuid(&uuid, index), "query the GPU");
  std::string text;
  for (size_t i = 0; i < sizeof uuid.bytes; ++i)
    text += format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                   static_cast<uint8_t>(uuid.bytes[i]));
  return text;
}

/// Those that the hardware runs, from an NVRTC that suits the driver.
Names nvidia_targets(const cuda::Properties& gpu) {
  Names names;
  for (const bool is_virtual : {false, true})
    for (const codegen::Target& target : codegen::targets())
      if (std::optional<cuda::Architecture> code = cuda::Architecture::named(target.name)) {
        code->is_virtual = is_virtual;
        if (cuda::can_run(gpu, *code, gpu.driver_version)) names.push_back(code->name());
      }
  return names;
}

void add_health(Facts& facts, std::optional<bool> has_ecc, const platform::nvml::GpuState& state) {
  facts.row("ECC").flag("ecc", has_ecc, "on", "off");
  facts.number("ecc_corrected", state.corrected_errors, "{} errors corrected")
      .number("ecc_uncorrected", state.uncorrected_errors, "{} uncorrected");
  const auto& rows = state.remapped_rows;
  facts.row("Remapped rows")
      .number("rows_remapped_correctable", rows ? Number(rows->correctable) : std::nullopt,
              "{} for correctable errors")
      .number("rows_remapped_uncorrectable", rows ? Number(rows->uncorrectable) : std::nullopt,
              "{} for uncorrectable")
      .flag("row_remapping_pending", rows ? std::optional(rows->is_pending) : std::nullopt,
            "one awaits a reset of the GPU", "")
      .flag("row_remapping_failed", rows ? std::optional(rows->has_failed) : std::nullopt,
            "one failed, so have the GPU examined", "");
}

}  // namespace

Facts facts_of_nvidia(int index) {
  const auto ask = [&](CUdevice_attribute attribute) {
    int value = 0;  // An older driver does not know every one.
    return cuda::driver().cuDeviceGetAttribute(&value, attribute, index) == CUDA_SUCCESS ? Number(value)
                                                                                         : std::nullopt;
  };
  const CudaQueries queries;
  const cuda::Properties gpu = cuda::properties_of(index);
  size_t memory = 0;
  std::array<char, 32> address{};
  cuda::check(queries.cuDeviceTotalMem(&memory, index), "query the GPU");
  const bool has_address = queries.cuDeviceGetPCIBusId(address.data(), address.size(), index) == CUDA_SUCCESS;
  // By its address, since NVML numbers the GPUs its own way, and knows nothing of CUDA_VISIBLE_DEVICES.
  const platform::nvml::GpuState state = platform::nvml::state_of(address.data());
  const std::string uuid = uuid_of(queries, index);
  Names instances;
  std::optional<std::string> own_instance;
  for (const platform::nvml::MigInstance& instance : state.mig_instances) {
    instances.push_back(format("{} ({})", instance.name, instance.uuid));
    if (instance.uuid == "MIG-" + uuid) own_instance = instance.name;
  }

  Facts facts;
  facts.row("Capability")
      .text("compute_capability", format("{}.{}", gpu.capability / 10, gpu.capability % 10));
  facts.row("Targets").names("targets", nvidia_targets(gpu));
  facts.row("Identity")
      .text("uuid", (own_instance ? "MIG-" : "GPU-") + uuid)
      .text("pci_address", has_address ? std::optional<std::string>(address.data()) : std::nullopt, "at {}");
  facts.row("Multiprocessors")
      .number("multiprocessors", ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT))
      .number("threads_per_multiprocessor", ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
              "of {} threads each");
  facts.row("Warp size").number("warp_size", ask(CU_DEVICE_ATTRIBUTE_WARP_SIZE));
  facts.row("Registers")
      .number("registers", ask(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR), "{} a multiprocessor");
  facts.row("Shared memory")
      .bytes("shared_bytes_per_block", gpu.shared_bytes, "{} a block")
      .bytes("shared_bytes_per_multiprocessor", ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
             "{} a multiprocessor");
  facts.row("L2").bytes("l2_bytes", ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  facts.row("Memory")
      .bytes("memory_bytes", memory)
      .number("memory_bus_bits", ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH), "on a bus of {} bits");
  facts.row("Clocks")
      .amount("clock_hertz", hertz_of(ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)), "Hz")
      .amount("current_clock_hertz", state.clock_hertz, "Hz", "now {}")
      .amount("memory_clock_hertz", hertz_of(ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)), "Hz", "memory {}");
  facts.row("Matrix types").names("matrix_types", matrix_types_of(Backend::Cuda, index));
  facts.row("TMA").flag("tma", is_set(ask(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED)));
  facts.row("Clusters").flag("clusters", is_set(ask(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)));
  add_health(facts, is_set(ask(CU_DEVICE_ATTRIBUTE_ECC_ENABLED)), state);
  facts.row("MIG")
      .flag("mig", state.has_mig_on, "on", "off")
      .flag("mig_change_pending",
            state.has_mig_on ? std::optional(state.has_mig_on != state.will_have_mig_on) : std::nullopt,
            "until the next reset", "")
      .text("mig_instance", own_instance, "this is {}");
  facts.row("MIG instances").names("mig_instances", instances, "");
  const char* share = std::getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  const std::optional<bool> has_mps = is_set(ask(CU_DEVICE_ATTRIBUTE_MPS_ENABLED));
  facts.row("MPS")
      .flag("mps", has_mps, "on", "off")
      .number("mps_clients", state.mps_clients, state.mps_clients > 0 ? "{} clients" : "")
      .text("mps_percentage",
            share && has_mps.value_or(true) ? std::optional<std::string>(share) : std::nullopt,
            "{}% of the threads for this process");
  const Number mode = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
  facts.row("Compute mode")
      .text("compute_mode", mode == CU_COMPUTEMODE_PROHIBITED          ? "prohibited"
                            : mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? "exclusive"
                                                                       : "shared");
  facts.row("Peer access").names("peers", peers_of({platform::Vendor::Nvidia, index}, [&](int peer) {
                                   int reaches = 0;
                                   return queries.cuDeviceCanAccessPeer(&reaches, index, peer) ==
                                              CUDA_SUCCESS &&
                                          reaches;
                                 }));
  facts.row("GPUDirect")
      .flag("gpudirect_rdma", is_set(ask(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)), "RDMA", "no RDMA")
      .flag("dma_buf", is_set(ask(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)), "dma-buf", "no dma-buf");
  return facts;
}

Facts facts_of_amd(int index) {
  // Those of hipDeviceAttribute_t.
  constexpr int kEcc = 0, kClock = 5, kL2 = 19, kThreads = 57, kBus = 59, kMemoryClock = 60, kRegisters = 71,
                kWarpSize = 87;
  const hip::Runtime& api = hip::runtime();
  const auto ask = [&](int attribute) {
    int value = 0;
    return api.hipDeviceGetAttribute(&value, static_cast<hipDeviceAttribute_t>(attribute), index) ==
                   hipSuccess
               ? Number(value)
               : std::nullopt;
  };
  const auto total_memory = api.library.function_or_null<hipError_t (*)(size_t*, int)>("hipDeviceTotalMem");
  const auto can_access =
      api.library.function_or_null<hipError_t (*)(int*, int, int)>("hipDeviceCanAccessPeer");
  const hip::Properties gpu = hip::properties_of(index);
  const bool is_known = std::ranges::count(codegen::targets(), gpu.target, &codegen::Target::name) > 0;
  size_t memory = 0;
  const bool knows_memory = total_memory && total_memory(&memory, index) == hipSuccess;

  Facts facts;
  facts.row("Architecture").text("architecture", gpu.target);
  facts.row("Targets").names("targets", is_known ? Names{gpu.target} : Names{});
  facts.row("Multiprocessors")
      .number("multiprocessors", gpu.multiprocessors)
      .number("threads_per_multiprocessor", ask(kThreads), "of {} threads each");
  facts.row("Warp size").number("warp_size", ask(kWarpSize));
  facts.row("Registers").number("registers", ask(kRegisters), "{} a block");
  facts.row("Shared memory").bytes("shared_bytes_per_block", gpu.shared_bytes, "{} a block");
  facts.row("L2").bytes("l2_bytes", ask(kL2));
  facts.row("Memory")
      .bytes("memory_bytes", knows_memory ? Number(memory) : std::nullopt)
      .number("memory_bus_bits", ask(kBus), "on a bus of {} bits");
  facts.row("Clocks")
      .amount("clock_hertz", hertz_of(ask(kClock)), "Hz")
      .amount("memory_clock_hertz", hertz_of(ask(kMemoryClock)), "Hz", "memory {}");
  facts.row("Matrix types").names("matrix_types", matrix_types_of(Backend::Hip, index));
  facts.row("ECC").flag("ecc", is_set(ask(kEcc)), "on", "off");
  facts.row("Peer access").names("peers", peers_of({platform::Vendor::Amd, index}, [&](int peer) {
                                   int reaches = 0;
                                   return can_access && can_access(&reaches, index, peer) == hipSuccess &&
                                          reaches;
                                 }));
  return facts;
}

}  // namespace anytile::inventory
