/* From images to the primary capsules before their squash, and back. */
#pragma once

#include "block.h"

#define BLOCKS 4

/* `layouts.py` declares the same layout. */
typedef struct {
    int image_side, primary_side;
    Block blocks[BLOCKS];
    Parameter primary_kernel, primary_bias;
} Stem;

/* With the batch's statistics. Returns a copy that holds the maps for `stem_backward`. */
Stem stem_forward(const Stem *, const float *pixels, int images, int shares, float *capsules);
/* Replaces every parameter's gradient, and frees the maps. */
void stem_backward(const Stem *, const float *pixels, int images, int shares,
                   const float *d_capsules);
/* With the moving statistics. */
void stem_predict(const Stem *, const float *pixels, int images, int shares, float *capsules);
