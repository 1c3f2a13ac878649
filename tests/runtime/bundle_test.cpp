#include "runtime/bundle/bundle.h"

#include "api_support.h"
#include "frontend/bytecode/writer.h"
#include "kernels.h"
#include "runtime/cache/digest.h"
#include "runtime/launch/native_target.h"

namespace anytile {
namespace {

using F = std::vector<float>;
using Kind = Code::Kind;

class Bundles : public OnDevice {
 protected:
  static std::string target() {
    return runtime::native_target(device().backend(), 0, runtime::Options::from_environment()).name;
  }
  static StoredKernel deploy(const Bundle& bundle, const std::string& only = target()) {
    return Bundle::from_bytes(bundle.compile({only}).bytes()).kernel();
  }
};
ANYTILE_ON_DEVICES(Bundles, "cpu", "cuda", "hip");
using GpuBundles = Bundles;
ANYTILE_ON_DEVICES(GpuBundles, "cuda");

Bundle adder(size_t example_length = 4) {
  return kernel("add", kernels::vector_add)
      .specialise(F(example_length), F(example_length), F(example_length), 64);
}

TEST_P(Bundles, CodeRunsOnlyForTheArgumentsThatItWasMadeFor) {
  const Stream stream(device());
  const StoredKernel add = deploy(adder());
  const auto code_for = [&](size_t first, size_t length, bool in_place) {
    F a = counting<float>(first + length), b(length, 1), c(length);
    const std::span x = std::span(a).subspan(first), y = in_place ? x : std::span(c);
    stream.launch(add, {ceil_div(std::ssize(x), 64)}, x, b, y);
    EXPECT_EQ(F(y.begin(), y.end()), counting(length, static_cast<float>(first) + 1));
    return add.prepare(device(), x, b, y);
  };
  EXPECT_EQ(code_for(0, 100, false), (Code{Kind::MachineCode, target()}));
  EXPECT_EQ(code_for(0, 101, false), Code{});
  EXPECT_EQ(code_for(1, 100, false), Code{});
  EXPECT_EQ(code_for(0, 100, true), Code{});
  EXPECT_EQ(code_for(0, 0, false), Code{});
  F x(8), y(4);
  EXPECT_TRUE(fails_with("stride 0 of array #2 is 2, and was compiled in as 1",
                         [&] { stream.launch(add, {1}, y, View<float, 1>(x.data(), {4}, {2}), y); }));
}

TEST_P(Bundles, ALaunchTakesTheFirstVariantThatSuits) {
  F x = counting<float>(6), y(3, 1);
  const View<float, 1> strided(x.data(), {3}, {2});
  const StoredKernel add = deploy(adder() + kernel("add", kernels::vector_add).specialise(strided, y, y, 64));
  EXPECT_EQ(add.prepare(device(), strided, y, y).kind, Kind::MachineCode);
  Stream(device()).launch(add, {1}, strided, y, y);
  EXPECT_EQ(y, (F{1, 3, 5}));
}

TEST_P(Bundles, CodeKeepsListsScalarsAndAssertions) {
  const auto scale =
      kernel([](const List<Floats>& list, const Scalar<float>& factor, const Scalar<uint8_t>& limit) {
        assert_(factor < limit, "too large");
        store(list[block_id(0)], {0}, load(list[block_id(0)], {0}, {4}) * factor);
      });
  std::vector lists(3, F(4, 1));
  const StoredKernel stored = deploy(scale.specialise(std::vector(1, F(4)), 0, 0));
  EXPECT_EQ(stored.prepare(device(), lists, 2, 200).kind, Kind::MachineCode);
  Stream(device()).launch(stored, {3}, lists, 2, 200);
  EXPECT_EQ(lists, std::vector(3, F(4, 2)));
  EXPECT_TRUE(fails_with("too large", [&] { Stream(device()).launch(stored, {3}, lists, 2.5, 1); }));
  EXPECT_TRUE(fails_with("element type and rank",
                         [&] { stored.prepare(device(), std::vector(1, std::vector<double>(4)), 2, 3); }));
  lists[2].resize(3);
  EXPECT_EQ(stored.prepare(device(), lists, 2, 200), Code{});
}

TEST_P(GpuBundles, TakeMachineCodeThenPtxThenTileIr) {
  const Stream stream(device());
  constexpr int kSize = 256;
  const std::vector<float16> ones(kSize * kSize, 1);
  const Buffer<float16, 2> a(device(), {kSize, kSize});
  stream.copy(ones, a);
  const std::string own = target(), own_ptx = "compute" + own.substr(2),
                    alien = own == "sm_87" ? "sm_80" : "sm_87";
  for (const Code& code :
       {Code{Kind::MachineCode, own}, Code{Kind::Ptx, own_ptx}, Code{Kind::Ptx, "compute_80"}, Code{}}) {
    const Buffer<float16, 2> c(device(), {kSize, kSize});
    const Bundle bundle = kernel(kernels::matmul<float16>).specialise(a, a, c, 128, 128, 64);
    const StoredKernel matmul = deploy(bundle, code.target.empty() ? alien : code.target);
    EXPECT_EQ(matmul.prepare(device(), a, a, c), code);
    stream.launch(matmul, {2, 2}, a, a, c);
    EXPECT_EQ(std::ranges::count(stream.read(c), float16(kSize).bits, &float16::bits), kSize * kSize);
  }
}

TEST_P(Bundles, BytecodeMayTakePointersAlone) {
  const ir::Function foreign = kernel_of("%from: ptr<f32>, %n: i64, %to: ptr<f32>", R"(
      %at: ptr<f32> = offset %from, %n
      %x: f32, %loaded: token = load_ptr %at, _, _, _
      %stored: token = store_ptr %to, %x, _, %loaded
      %printed: token = print<text=""> _)");
  const Bundle bundle = Bundle::from_bytes(bytecode::write({&foreign, 1}));
  F x = counting<float>(6), y(1);
  Stream(device()).launch(deploy(bundle), {1}, View<float, 2>(x.data(), {2, 3}), 5, y);
  EXPECT_EQ(y, F{5});
  const Stream check(Device::check());
  EXPECT_TRUE(fails_with("load outside array '#1'", [&] { check.launch(bundle.kernel(), {1}, x, 6, y); }));
  EXPECT_TRUE(
      fails_with("takes (ptr<f32>, i64, ptr<f32>)", [&] { check.launch(bundle.kernel(), {1}, x, y); }));
  EXPECT_TRUE(fails_with("argument 1 of kernel 'k' does not match",
                         [&] { check.launch(bundle.kernel(), {1}, std::vector<int>(1), 0, y); }));
  EXPECT_TRUE(fails_with("is 0.5, which does not fit in int64_t",
                         [&] { check.launch(bundle.kernel(), {1}, x, 0.5, y); }));
  EXPECT_TRUE(fails_with("no kernel named 'other'; choose from [k]", [&] { bundle.kernel("other"); }));
}

TEST_P(Bundles, AssumptionsAboutScalarsAreChecked) {
  const ir::Function foreign = kernel_of("%n: i32", "%m: i32 = assume<divisible_by=8, lower=0> %n");
  const StoredKernel stored = deploy(Bundle::from_bytes(bytecode::write({&foreign, 1})));
  EXPECT_EQ(stored.prepare(device(), 16).kind, Kind::MachineCode);
  for (const int64_t n : {int64_t{12}, int64_t{-8}, int64_t{1} << 31})
    EXPECT_EQ(stored.prepare(device(), n), Code{}) << n;
}

TEST(BundleFile, KeepsTheSignsOfIntegers) {
  const auto fill = kernel([](int /*constant*/, const Ints& /*x*/, const List<Array<uint32_t, 1>>& list,
                              const Scalar<uint8_t>& n) { store(list[0], {0}, full<uint32_t>({4}, 0) + n); });
  std::vector<int> ints(4);
  std::vector<uint32_t> naturals(4);
  std::vector list(1, naturals);
  const StoredKernel stored = Bundle::from_bytes(fill.specialise(1, ints, list, 0).bytes()).kernel();
  const Stream stream(Device::check());
  stream.launch(stored, {1}, ints, list, 200);
  EXPECT_EQ(list[0][0], 200);
  EXPECT_TRUE(fails_with("argument 1 has elements of uint32_t, and the kernel was built for int32_t",
                         [&] { stream.launch(stored, {1}, naturals, list, 0); }));
  EXPECT_TRUE(fails_with("argument 2 has elements of int32_t",
                         [&] { stream.launch(stored, {1}, ints, std::vector(1, ints), 0); }));
  EXPECT_TRUE(fails_with("argument 3 is -1, which does not fit in uint8_t",
                         [&] { stream.launch(stored, {1}, ints, list, -1); }));
}

TEST(BundleFile, HoldsNoFolderOfACppKernel) {
  const std::string bytes = adder().compile({"cpu"}).bytes();
  EXPECT_NE(bytes.find("kernels.h"), std::string::npos);
  EXPECT_EQ(bytes.find("/kernels.h"), std::string::npos);
}

TEST(BundleFile, AnyDamageIsRefused) {
  const std::string good = adder().bytes();
  EXPECT_EQ(Bundle::from_bytes(good).bytes(), good);
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] = static_cast<char>(flipped[i] ^ 1 << i % 8);
    for (const std::string& bad : {flipped, good.substr(0, i)})
      ASSERT_TRUE(fails_with("damaged", [&] { Bundle::from_bytes(bad); })) << i;
  }
}

TEST(BundleFile, ANewerVersionIsRefused) {
  constexpr size_t kChecksum = 16, kVersion = kChecksum + runtime::kDigestLength;
  std::string file = adder().bytes();
  ++file[kVersion];
  file.replace(kChecksum, runtime::kDigestLength, runtime::digest(file.substr(kVersion)));
  EXPECT_TRUE(fails_with("is newer than the 2 that anytile", [&] { Bundle::from_bytes(file); }));
}

std::vector<runtime::TargetCode> code_for(const std::vector<std::string>& targets, int64_t shared_bytes = 0) {
  std::vector<runtime::TargetCode> code(targets.size(), {"", 13000, {}, ""});
  for (size_t i = 0; i < targets.size(); ++i)
    std::tie(code[i].target, code[i].plan.shared_bytes) = std::tie(targets[i], shared_bytes);
  return code;
}

TEST(BundleFile, AnImpossiblePlanIsRefused) {
  runtime::Bundle bundle{{{kernel_of("", ""), {}, code_for({"sm_90a"})}}};
  bundle.variants[0].code[0].plan.fastest_axis = 3;
  EXPECT_TRUE(fails_with("plan is impossible", [&] { Bundle::from_bytes(runtime::write_bundle(bundle)); }));
}

std::string target_of(const runtime::TargetCode* code) { return code ? code->target : "none"; }

TEST(Compatibility, FollowsNvidiasRules) {
  const auto taken = [](const std::vector<std::string>& targets, int capability, int driver = 13000,
                        int64_t shared_bytes = 0) {
    return target_of(runtime::code_for_gpu(code_for(targets, shared_bytes), {capability, driver, 99 << 10}));
  };
  EXPECT_EQ(taken({"compute_90a", "sm_90", "sm_90a", "x86-64"}, 90), "sm_90a");
  EXPECT_EQ(taken({"sm_90a", "compute_90a"}, 100), "none");
  EXPECT_EQ(taken({"compute_86", "sm_80", "sm_89"}, 86), "sm_80");
  EXPECT_EQ(taken({"sm_80", "sm_86"}, 89), "sm_86");
  EXPECT_EQ(taken({"sm_80", "compute_80", "compute_89", "compute_100"}, 90), "compute_89");
  EXPECT_EQ(taken({"sm_80", "compute_80"}, 87), "compute_80");
  EXPECT_EQ(taken({"sm_80"}, 86, 13000, 100 << 10), "none");
  EXPECT_EQ(taken({"sm_80", "compute_80"}, 80, 12080), "none");
}

TEST(Compatibility, ChoosesWhatNvrtcAndTheDriverBothKnow) {
  namespace cuda = platform::cuda;
  const cuda::Toolkit old{12040, {70, 80, 86, 89, 90}}, recent{13000, {80, 86, 89, 90, 100, 120, 121}};
  const auto chosen = [](int capability, int driver, const cuda::Toolkit& toolkit) {
    const std::vector<cuda::Architecture> known{{80}, {86}, {90}, {90, false, true}, {100}, {120}, {121}};
    return cuda::best_architecture({capability, driver}, toolkit, known).name();
  };
  EXPECT_EQ(chosen(90, 13000, recent), "sm_90a");
  EXPECT_EQ(chosen(90, 12000, {12000, old.capabilities}), "sm_90");
  EXPECT_EQ(chosen(89, 12020, old), "sm_86");
  EXPECT_EQ(chosen(100, 12080, old), "compute_90");
  EXPECT_EQ(chosen(103, 13000, recent), "sm_100");
  EXPECT_EQ(chosen(140, 14000, recent), "compute_121");
  EXPECT_TRUE(fails_with("capability 7.0, is older than every", [&] { chosen(70, 12040, old); }));
  EXPECT_TRUE(fails_with("NVRTC 13.0 is newer than the driver", [&] { chosen(90, 12080, recent); }));
  EXPECT_TRUE(fails_with("nvidia-cuda-nvrtc-cu12==12.2.*", [&] { chosen(87, 12020, old); }));
  EXPECT_TRUE(fails_with("NVRTC 12.4 cannot compile for sm_100", [&] { old.require({100}); }));
}

TEST(Compatibility, TakesTheHighestLevelThatTheProcessorHas) {
  const auto code = code_for({"x86-64-v4", "armv8-a", "x86-64", "sm_80"});
  EXPECT_EQ(target_of(runtime::code_for_cpu(code, "x86-64-v3")), "x86-64");
  EXPECT_EQ(target_of(runtime::code_for_cpu(code, "x86-64-v4")), "x86-64-v4");
  EXPECT_EQ(target_of(runtime::code_for_cpu(code, "armv8-a")), "armv8-a");
  EXPECT_EQ(target_of(runtime::code_for_cpu(std::span(code).first(2), "x86-64-v3")), "none");
}

}  // namespace
}  // namespace anytile
