/* Adam in Keras's form. */
#pragma once

#include "vector.h"

/* `layouts.py` declares the same layouts. */
typedef struct {
    float rate; /* with both bias corrections */
    float first_share, second_share, epsilon;
} AdamStep;

typedef struct {
    float *values, *first, *second;
} Trained;

typedef struct {
    Trained tensor;
    const float *gradient;
    size_t size;
} Update;

void adam_update_all(AdamStep, const Update *, int count, int shares);
void adam_update(AdamStep, Trained, size_t start, size_t count, const float *gradient);
