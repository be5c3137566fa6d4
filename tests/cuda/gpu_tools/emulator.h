// What a kernel's source needs to compile for the CPU. It includes nothing, so that g++ is quick.
#define EMULATED
#define __global__
#define __launch_bounds__(threads)
#define INLINE inline
#define POINTER(T) emu::Span<T>
#define READ_ONLY(T) emu::Span<const T>
#define STRIDED(T) emu::Span<const T>
#define SHARED(T, length) emu::shared<T>(length)
#define ATOMIC(array, index) (array).at(index, emu::ATOMICALLY)
#define __syncthreads() emu::barrier(__LINE__)
#define __shfl_sync(mask, value, lane) emu::shuffle(value, lane, __LINE__)
#define __ballot_sync(mask, vote) emu::ballot(vote, __LINE__)

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emu {
enum Access { READING, WRITING, ATOMICALLY };

// A launch parameter. An array's valid indices are those from `low` up to `high`.
struct Argument { char* data; long long low, high, is_watched; };

[[noreturn]] void fail(const char* message);
void barrier(int line);
long long exchange(long long bits, int lane, int line);
unsigned ballot(bool vote, int line);
char* shared_memory(long long n_bytes);
void touch(const void* cell, unsigned size, Access access);

template <class T> struct Cell {
  T* cell;
  bool is_watched;
  operator T() const {
    if (is_watched) touch(cell, sizeof(T), READING);
    return *cell;
  }
  void operator=(T value) const { touch(cell, sizeof(T), WRITING), *cell = value; }
  void operator=(const Cell& other) const { *this = static_cast<T>(other); }
};

template <class T> struct Span {
  Argument array;
  T* find(long long index) const {
    if (index < array.low || index >= array.high) fail("index out of bounds");
    return reinterpret_cast<T*>(array.data) + index;
  }
  T* at(long long index, Access access) const {
    return touch(find(index), sizeof(T), access), find(index);
  }
  Cell<T> operator[](long long index) const { return {find(index), true}; }
};

template <class T> struct Span<const T> {
  Span<T> span;
  T operator[](long long index) const { return Cell<T>{span.find(index), span.array.is_watched != 0}; }
};

template <class T> Span<T> shared(long long length) {
  return {{shared_memory(length * static_cast<long long>(sizeof(T))), 0, length, 1}};
}

template <class T> T shuffle(T value, int lane, int line) {
  long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = exchange(bits, lane, line);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
}  // namespace emu

template <class T> T atomicAdd(T* cell, T value) {
  const T old = *cell;
  __builtin_add_overflow(old, value, cell);
  return old;
}
inline long long atomicMax(long long* cell, long long value) {
  const long long old = *cell;
  *cell = old > value ? old : value;
  return old;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; i++)
    picked |= static_cast<unsigned>(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double widen(float x) { return x; }
inline float shorten(double x) { return static_cast<float>(x); }
extern "C" double fabs(double), sqrt(double), rint(double), floor(double), ceil(double);
