/* 3×3 convolutions with fewer products (Lavin and Gray, 2016).
 *
 * Tiles of the input and the filters are transformed, multiplied plane by plane as matrices, and
 * transformed back. The gradients run the same transforms transposed. Maps are channels-last.
 */
#pragma once

#include "vector.h"

typedef struct {
    int stride, inputs, maps;
    int tiles;          /* along one side */
    int input_side;     /* that the tiles cover */
    int output_side;    /* likewise */
    int planes;         /* of a transformed tile */
    int filter_planes;  /* fewer than `planes` where some share their filters */
    int group;          /* images that are multiplied together */
    size_t input_plane, output_plane; /* floats from one plane of a group to the next */
} Winograd;

Winograd winograd_plan(int stride, int inputs, int maps, int side);

/* Weights are (maps, 3, 3, inputs), as in PyTorch. These take the given share of the work. */
void winograd_forward_filters(const Winograd *, const float *weights, float *filters, int share,
                              int shares);
void winograd_backward_filters(const Winograd *, const float *weights, float *filters, int share,
                               int shares);
/* `d_filters` holds one sum for each share. */
void winograd_weight_gradient(const Winograd *, const float *d_filters, float *d_weights, int share,
                              int shares);

/* Between one image's maps and its place in a group's planes. */
void winograd_spread_input(const Winograd *, const float *x, float *planes, int image);
void winograd_gather_output(const Winograd *, const float *planes, int image, float *y);
void winograd_spread_gradient(const Winograd *, const float *dy, float *planes, int image);
void winograd_gather_gradient(const Winograd *, const float *planes, int image, float *dx);

void winograd_multiply(const Winograd *, int images, const float *filters, const float *x,
                       float *y);
/* Adds to `d_filters`, and replaces the planes `x` by their gradient. */
void winograd_multiply_back(const Winograd *, int images, const float *filters, float *x,
                            const float *dy, float *d_filters);
