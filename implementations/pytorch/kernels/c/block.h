/* What a stem block does around its convolution: bias, activation and batch norm.
 *
 * Only the norm's input is kept. Its output is worked out again wherever it is read, one image at a
 * time, in a `Sheet` that stays in the cache.
 */
#pragma once

#include "vector.h"

/* `layouts.py` declares the same layout. */
typedef struct {
    int inputs, maps, kernel, stride, side;
    int norm_first;
    float slope, epsilon, momentum;
    Parameter weights, bias, gamma, beta;
    float *moving_mean, *moving_variance;
    /* The rest is null but during a pass. */
    float *mean, *inverse_deviation;
    float *kept; /* (images, side, side, maps) */
} Block;

/* One image's maps, on a square that may be larger or smaller than the block's. */
typedef struct {
    float *at;
    int side;
} Sheet;

/* Sums are two rows of `maps` doubles, for each share of the batch. */
double *new_sums(const Block *, int shares);

/* From the convolution's output. Adds the norm's input and its square to `sums`, if given. */
void block_keep(const Block *, int image, Sheet convolved, double *sums);
/* Frees the sums. Also moves the moving statistics. */
void block_use_batch_statistics(const Block *, int images, double *sums, int shares);
void block_use_moving_statistics(const Block *);
void block_output(const Block *, int image, Sheet output);

/* Stores the gradient at the norm's output, and adds to the sums for β's and γ's. */
void block_take_gradient(const Block *, int image, Sheet d_output, float *d_normalised,
                         double *sums);
void block_finish_norm_gradients(const Block *, double *sums, int shares);
/* The gradient at the convolution's output. Adds to the sums for the bias's. */
void block_pass_gradient(const Block *, int image, int images, const float *d_normalised,
                         Sheet d_convolved, double *sums);
void block_finish_bias_gradient(const Block *, double *sums, int shares);
