/* The matrix product, in which nearly all the time goes. */
#pragma once

#include "vector.h"

/* Any layout: element (i, j) is at[i * row + j * column]. */
typedef struct {
    const float *at;
    ptrdiff_t row, column;
} Strided;

typedef enum { REPLACE, ADD } Into;

/* c (m × n) = or += a (m × k) · b (k × n). b and c are contiguous, and LANES divides n. */
void product(int m, int n, int k, Strided a, const float *b, float *c, Into into);
