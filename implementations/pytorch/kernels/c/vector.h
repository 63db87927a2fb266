/* One vector type for AVX-512, AVX2 and NEON, and the few things that every kernel needs. */
#pragma once

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef double wide __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

#define VEC(address) (*(vec *)(address))
#define WIDE(address) (*(wide *)(address))
#define WIDENED(value) __builtin_convertvector(value, wide)

typedef struct {
    float *values, *gradient;
} Parameter;

typedef struct {
    int first, stop;
} Range;

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define EXPORTED __attribute__((visibility("default")))

/* Work is cut into a fixed number of shares, so that no sum depends on the scheduler. */
#define FOR_EACH_SHARE(share, shares)                                                  \
    _Pragma("omp parallel for schedule(static, 1)") for (int share = 0; share < shares; share++)

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }
INLINE int share_start(int items, int share, int shares) { return (long)items * share / shares; }

/* Asks for a line about a map's row past `address`. It need not exist: a prefetch never faults. */
INLINE void fetch_ahead(const float *address) {
    __builtin_prefetch((const void *)((size_t)address + 8192), 0, 2);
}

/* `value` where `gate` is positive or NaN, and `slope * value` elsewhere. */
INLINE vec gated(vec gate, vec value, float slope) {
    mask closed = gate <= 0;
    return (vec)((closed & (mask)(slope * value)) | (~closed & (mask)value));
}

static inline void *allocate(size_t count, size_t size) {
    void *memory;
    if (posix_memalign(&memory, 64, count * size)) {
        fputs("the compiled kernels are out of memory\n", stderr);
        abort();
    }
    return memory;
}

static inline float *floats(size_t count) { return allocate(count, sizeof(float)); }

static inline void *zeros(size_t count, size_t size) {
    return memset(allocate(count, size), 0, count * size);
}
