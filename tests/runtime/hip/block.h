// Between the stand-in HIP runtime and a kernel that was compiled for the host.
#pragma once

struct RunningBlock {
  unsigned index[3];
  unsigned blocks_x, threads;
  unsigned shared_bytes;
  void** parameters;
  unsigned thread;     ///< The one whose turn it is.
  void (*end_turn)();  ///< Returns when every other thread has had one.
};

using RunThread = void (*)(const RunningBlock* block);
