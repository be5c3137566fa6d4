// Runs a launch on one core: blocks in turn, and a fiber for each thread, switched at barriers and
// warp operations. Reports data races, barriers that not all reach, and undefined arithmetic.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>

#include "emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emu {
namespace {
enum State { READY, AT_WARP, AT_BARRIER, DONE };
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 1 << 17, SHARED_BYTES = 1 << 18;
constexpr unsigned MANY = ~0u, TRACKED_CELLS = 1 << 17;

struct Fiber { jmp_buf resume; State state; int line; bool exists; long long sent, published; };
Fiber fibers[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES + 192], shared_bytes[SHARED_BYTES];
jmp_buf scheduler;
long long n_shared_bytes;
void (*kernel)(const Argument*);
const Argument* arguments;
const char* error;

// The epoch moves on at each block and barrier. Cells share entries, so a race can be missed, but
// none is made up.
struct Mark { unsigned epoch, thread; };
struct History { const void* cell; Mark last[3]; };
History histories[TRACKED_CELLS];
unsigned epoch, block_epoch, launch_epoch;

// Unlike swapcontext, _setjmp and _longjmp make no system call.
__attribute__((noinline)) void pause(State state, int line) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state, self.line = line;
  if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) kernel(arguments), pause(DONE, 0);
}

__attribute__((noinline)) void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].exists) _longjmp(fibers[thread].resume, 1);
  static ucontext_t start;
  fibers[thread].exists = true;
  getcontext(&start);
  start.uc_stack.ss_sp = stacks[thread], start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

// Wakes a group of fibers if all of them wait at the same place.
bool release(unsigned first, unsigned count, State state) {
  for (unsigned t = first; t < first + count; t++)
    if (fibers[t].state != state || fibers[t].line != fibers[first].line) return false;
  for (unsigned t = first; t < first + count; t++)
    fibers[t].state = READY, fibers[t].published = fibers[t].sent;
  return true;
}

void run_block(bool backwards) {
  const unsigned n = blockDim.x;
  block_epoch = epoch + 1;
  memset(shared_bytes, 0xA5, n_shared_bytes);
  for (unsigned t = 0; t < n; t++) fibers[t].state = READY;
  do {
    epoch++;
    for (unsigned w = 0; w < n; w += 32) {  // each warp runs as far ahead of the next as it may
      const unsigned first = backwards ? n - 32 - w : w;
      do {
        for (unsigned lane = 0; lane < 32 && !error; lane++)
          if (unsigned t = first + (backwards ? 31 - lane : lane); fibers[t].state == READY) resume(t);
      } while (!error && release(first, 32, AT_WARP));
    }
  } while (!error && release(0, n, AT_BARRIER));
  if (!error && !release(0, n, DONE)) error = "divergent barrier or warp operation";
}
}  // namespace

void fail(const char* message) {
  error = message;
  _longjmp(scheduler, 1);
}

void barrier(int line) { pause(AT_BARRIER, line); }

long long exchange(long long bits, int lane, int line) {
  if (lane & ~31) fail("shuffle from outside the warp");
  fibers[threadIdx.x].sent = bits;
  pause(AT_WARP, line);
  return fibers[(threadIdx.x & ~31u) + lane].published;
}

unsigned ballot(bool vote, int line) {
  exchange(vote, 0, line);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < 32; lane++)
    votes |= static_cast<unsigned>(fibers[(threadIdx.x & ~31u) + lane].published) << lane;
  return votes;
}

char* shared_memory(long long n_bytes) {
  if (n_bytes > n_shared_bytes) fail("more shared memory than the launch asked for");
  return shared_bytes;
}

// A race: two threads touch a cell with no barrier between, and they don't both only read it or
// both use atomics.
void touch(const void* cell, unsigned size, Access access) {
  const auto address = reinterpret_cast<uintptr_t>(cell);
  if (address & (size - 1)) fail("misaligned access");
  History& history = histories[(address >> __builtin_ctz(size)) % TRACKED_CELLS];
  if (history.cell != cell) history = {cell, {}};
  const bool is_shared = address - reinterpret_cast<uintptr_t>(shared_bytes) < SHARED_BYTES;
  const unsigned since = is_shared ? block_epoch : launch_epoch;
  for (int kind = 0; kind < 3; kind++) {
    Mark& mark = history.last[kind];
    const bool other_block = mark.epoch >= since && mark.epoch < block_epoch;
    const bool other_thread = mark.epoch == epoch && mark.thread != threadIdx.x;
    if ((other_block || other_thread) && (kind != access || access == WRITING)) fail("data race");
    if (kind == access && !other_block) mark = {epoch, other_thread ? MANY : threadIdx.x};
  }
}

extern "C" const char* launch(void (*entry)(const Argument*), const Argument* given, unsigned x,
                              unsigned y, unsigned z, unsigned threads, int shared, int backwards) {
  kernel = entry, arguments = given, error = nullptr, launch_epoch = epoch + 1;
  gridDim = {x, y, z}, blockDim = {threads, 1, 1}, n_shared_bytes = shared;
  for (unsigned i = 0; i < x * y * z && !error; i++) {
    const unsigned block = backwards ? x * y * z - 1 - i : i;
    blockIdx = {block % x, block / x % y, block / x / y};
    run_block(backwards);
  }
  if (error)
    for (Fiber& fiber : fibers) fiber.exists = false;
  return error;
}
}  // namespace emu

// Kernels are built with -fsanitize, which calls these.
#define REPORT(check, message) extern "C" void __ubsan_handle_##check() { emu::fail(message); }
REPORT(add_overflow, "signed overflow")
REPORT(sub_overflow, "signed overflow")
REPORT(mul_overflow, "signed overflow")
REPORT(negate_overflow, "signed overflow")
REPORT(divrem_overflow, "integer division by zero")
REPORT(shift_out_of_bounds, "shift out of range")
REPORT(out_of_bounds, "index out of bounds")
