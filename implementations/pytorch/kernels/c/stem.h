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

/* With the batch's statistics. Returns a copy that holds the maps, until `stem_free`. */
EXPORTED Stem stem_forward(const Stem *, const float *pixels, int images, int shares,
                           float *capsules);
/* Replaces every parameter's gradient. */
EXPORTED void stem_backward(const Stem *, const float *pixels, int images, int shares,
                            const float *d_capsules);
EXPORTED void stem_free(const Stem *);
/* With the moving statistics. */
EXPORTED void stem_predict(const Stem *, const float *pixels, int images, int shares,
                           float *capsules);
