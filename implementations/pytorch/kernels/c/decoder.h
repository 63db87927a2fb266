/* One training step of the dense decoder. */
#pragma once

#include "adam.h"

/* `layouts.py` declares the same layout. Weights are (outputs, inputs), as in PyTorch. */
typedef struct {
    int inputs, outputs;
    Trained weights, bias;
    float *d_weights, *d_bias; /* If not null, they take the gradients, and Adam takes no step. */
} Dense;

/* Returns the mean squared error, and replaces `capsules` by the gradient of `weight` times it. */
double decoder_step(const Dense *layers, int depth, AdamStep, float *capsules, const float *targets,
                    int rows, float weight, int shares);
