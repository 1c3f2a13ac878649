#include "runtime/launch/failures.h"

#include <sys/mman.h>

#include <csignal>

#include "api_support.h"
#include "platform/files.h"
#include "platform/gpu/faults.h"

namespace anytile {
namespace {

template <typename Failure>
std::string message_for(const ir::Function& kernel, const Failure& failure) try {
  try {
    throw failure;
  } catch (...) {
    runtime::rethrow_with_reproducer(kernel, "sm_90a");
  }
} catch (const Error& error) {
  return error.what();
}

TEST(Failures, AnInternalErrorLeavesAReproducer) {
  const ir::Function kernel = kernel_of("%n: i32", R"(%m: i32 = negi %n at "a\0a\22.py":1:2)");
  const std::string message = message_for(kernel, std::out_of_range("two\nlines"));
  EXPECT_TRUE(
      message.starts_with("cannot compile kernel 'k' for sm_90a: internal compiler error: two\nlines"));
  const size_t start = message.find('/');
  const std::string path = message.substr(start, message.rfind(".ir") + 3 - start);
  const std::string file = platform::read_private_file(path);
  std::filesystem::remove(path);
  EXPECT_EQ(ir::print(parse_one(file)), ir::print(kernel));
  EXPECT_NE(file.find("--target sm_90a"), std::string::npos);
}

TEST(Failures, ARefusalOrALackOfMemoryLeavesNone) {
  EXPECT_EQ(message_for(kernel_of("", ""), Error("no")), "no");
  EXPECT_TRUE(message_for(kernel_of("", ""), std::bad_alloc()).starts_with("kernel 'k' ran out of memory"));
}

TEST(Failures, AGpuFaultNamesTheLastKernels) {
  for (const char* name : {"a", "b", "c", "d", "c", "c"}) platform::note_launch(name);
  EXPECT_NE(platform::advice_on_fault().find("of 'c', after 'd', after 'b'. Launch it on the `check`"),
            std::string::npos);
}

TEST(Failures, AFaultOutsideAKernelStillEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto launch = [] { Stream(Device::cpu()).launch(kernel([] {}), {1}); };
  void* forbidden = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EXIT((launch(), std::puts(static_cast<char*>(forbidden))), testing::KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((launch(), raise(SIGBUS)), testing::KilledBySignal(SIGBUS), "");
  munmap(forbidden, 1);
}

}  // namespace
}  // namespace anytile
