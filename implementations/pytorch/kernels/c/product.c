#include "product.h"

/* A block of sums fills the registers: 24 of 32, or 12 of 16. */
#define ROWS 6
#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTORS 4
#else
#define VECTORS 2
#endif

INLINE void block(const int rows, const int vectors, ptrdiff_t n, int k, Strided a, const float *b,
                  float *c, Into into) {
    vec sums[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0};
    for (int step = 0; step < k; step++, a.at += a.column, b += n) {
        vec right[VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) right[j] = VEC(b + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += a.at[i * a.row] * right[j];
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) {
            float *out = c + i * n + j * LANES;
            if (into == ADD) sums[i][j] += VEC(out);
            VEC(out) = sums[i][j];
        }
}

INLINE void panel(const int vectors, int m, int n, int k, Strided a, const float *b, float *c,
                  Into into) {
    /* Even blocks: a last block of one row would wait on each sum. */
    int blocks = divide_up(m, ROWS), least = m / blocks, longer = m % blocks;
    for (int index = 0; index < blocks; index++) {
        int rows = least + (index < longer);
        switch (rows) {
        case 6: block(6, vectors, n, k, a, b, c, into); break;
        case 5: block(5, vectors, n, k, a, b, c, into); break;
        case 4: block(4, vectors, n, k, a, b, c, into); break;
        case 3: block(3, vectors, n, k, a, b, c, into); break;
        case 2: block(2, vectors, n, k, a, b, c, into); break;
        default: block(1, vectors, n, k, a, b, c, into);
        }
        a.at += rows * a.row;
        c += (ptrdiff_t)rows * n;
    }
}

void product(int m, int n, int k, Strided a, const float *b, float *c, Into into) {
    int j = 0;
    for (; j + VECTORS * LANES <= n; j += VECTORS * LANES)
        panel(VECTORS, m, n, k, a, b + j, c + j, into);
    for (; j + 2 * LANES <= n; j += 2 * LANES) panel(2, m, n, k, a, b + j, c + j, into);
    for (; j < n; j += LANES) panel(1, m, n, k, a, b + j, c + j, into);
}
