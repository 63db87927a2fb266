/* A block of the convolutional decoder: bilinear doubling, a 3×3 convolution and a leaky ReLU.
 *
 * Mixing channels commutes with doubling, so each tap multiplies the small map, at a quarter of
 * the cost. The nine products are then doubled, shifted and added, along one axis at a time.
 */
#include "product.h"

#define KERNEL 3
/* Of the small map, in a band of rows: enough to repay a tap's weights, and few for the cache. */
#define BAND_PIXELS 104

/* `layouts.py` declares the same layout. Maps are channels-last. */
typedef struct {
    int side, inputs, maps;
    float slope;
} Upsampling;

/* What a position of the small map gives to the four that it reaches, under one tap. */
typedef struct {
    int first, count;
    float shares[4];
} Reach;

static int output_side(const Upsampling *block) { return 2 * block->side - KERNEL + 1; }

static Reach reach_of(const Upsampling *block, int small, int tap) {
    int last = block->side - 1, start = 2 * small - 1 - tap;
    /* At a border there is no neighbour to share with. */
    float shares[4] = {small == 0 ? 0 : .25f, small == 0 ? 1 : .75f, small == last ? 1 : .75f,
                       small == last ? 0 : .25f};
    Reach reach = {.first = max(start, 0)};
    for (int at = reach.first; at < min(start + 4, output_side(block)); at++)
        reach.shares[reach.count++] = shares[at - start];
    return reach;
}

/* Both take `large` as a row of items, each of `size` floats. */
static void spread(Reach reach, size_t size, const float *small, float *large) {
    for (int n = 0; n < reach.count; n++) {
        float *to = large + (reach.first + n) * size;
        for (size_t i = 0; i < size; i += LANES) VEC(to + i) += reach.shares[n] * VEC(small + i);
    }
}

static void gather(Reach reach, size_t size, const float *large, float *small) {
    for (size_t i = 0; i < size; i += LANES) {
        vec sum = {0};
        for (int n = 0; n < reach.count; n++)
            sum += reach.shares[n] * VEC(large + (reach.first + n) * size + i);
        VEC(small + i) = sum;
    }
}

/* Room for a band: one tap's products, and a row of taps' after doubling along the rows. */
typedef struct {
    int rows;
    float *mixed, *wide;
} Band;

static Band new_band(const Upsampling *block) {
    size_t rows = divide_up(BAND_PIXELS, block->side);
    return (Band){rows, floats(rows * block->side * block->maps),
                  floats(rows * output_side(block) * block->maps)};
}

static void image_forward(const Upsampling *block, Band band, const float *taps, const float *bias,
                          const float *x, float *y) {
    size_t side = block->side, inputs = block->inputs, maps = block->maps;
    size_t line = output_side(block) * maps, size = output_side(block) * line;
    memset(y, 0, size * sizeof(float));
    for (size_t top = 0; top < side; top += band.rows) {
        size_t rows = min(band.rows, side - top);
        for (int down = 0; down < KERNEL; down++) {
            memset(band.wide, 0, rows * line * sizeof(float));
            for (int across = 0; across < KERNEL; across++) {
                product(rows * side, maps, inputs, (Strided){x + top * side * inputs, inputs, 1},
                        taps + (down * KERNEL + across) * inputs * maps, band.mixed, REPLACE);
                for (size_t column = 0; column < side; column++) {
                    Reach reach = reach_of(block, column, across);
                    for (size_t row = 0; row < rows; row++)
                        spread(reach, maps, band.mixed + (row * side + column) * maps,
                               band.wide + row * line);
                }
            }
            for (size_t row = 0; row < rows; row++)
                spread(reach_of(block, top + row, down), line, band.wide + row * line, y);
        }
    }
    for (float *pixel = y; pixel < y + size; pixel += maps)
        for (size_t c = 0; c < maps; c += LANES) {
            vec value = VEC(pixel + c) + VEC(bias + c);
            VEC(pixel + c) = gated(value, value, block->slope);
        }
}

/* `taps` is (3, 3, inputs, maps). */
EXPORTED void upsampling_forward(const Upsampling *block, const float *taps, const float *bias,
                                 const float *x, int images, int shares, float *y) {
    size_t small = (size_t)block->side * block->side * block->inputs;
    size_t large = (size_t)output_side(block) * output_side(block) * block->maps;
    FOR_EACH_SHARE(share, shares) {
        Band band = new_band(block);
        int stop = share_start(images, share + 1, shares);
        for (int image = share_start(images, share, shares); image < stop; image++)
            image_forward(block, band, taps, bias, x + image * small, y + image * large);
        free(band.mixed), free(band.wide);
    }
}

/* Through the activation, for one image. Adds to the bias's gradient. */
static void pass_gate(const Upsampling *block, const float *y, const float *dy, float *d_sum,
                      double *d_bias) {
    size_t maps = block->maps, size = maps * output_side(block) * output_side(block);
    for (size_t at = 0; at < size; at += maps)
        for (size_t c = 0; c < maps; c += LANES) {
            vec d = VEC(d_sum + at + c) = gated(VEC(y + at + c), VEC(dy + at + c), block->slope);
            WIDE(d_bias + c) += WIDENED(d);
        }
}

static void image_backward(const Upsampling *block, Band band, const float *taps, const float *x,
                           const float *d_sum, float *d_taps, float *dx) {
    size_t side = block->side, inputs = block->inputs, maps = block->maps;
    size_t line = output_side(block) * maps;
    for (size_t top = 0; top < side; top += band.rows) {
        size_t rows = min(band.rows, side - top), start = top * side * inputs;
        for (int down = 0; down < KERNEL; down++) {
            for (size_t row = 0; row < rows; row++)
                gather(reach_of(block, top + row, down), line, d_sum, band.wide + row * line);
            for (int across = 0; across < KERNEL; across++) {
                size_t tap = (down * KERNEL + across) * inputs * maps;
                for (size_t column = 0; column < side; column++) {
                    Reach reach = reach_of(block, column, across);
                    for (size_t row = 0; row < rows; row++)
                        gather(reach, maps, band.wide + row * line,
                               band.mixed + (row * side + column) * maps);
                }
                product(rows * side, inputs, maps, (Strided){band.mixed, maps, 1}, taps + tap,
                        dx + start, tap ? ADD : REPLACE);
                product(inputs, maps, rows * side, (Strided){x + start, 1, inputs}, band.mixed,
                        d_taps + tap, ADD);
            }
        }
    }
}

/* `taps` is (3, 3, maps, inputs). Each share adds to its own row of `d_taps`, which is
 * (shares, 3, 3, inputs, maps), and of `d_bias`. */
EXPORTED void upsampling_backward(const Upsampling *block, const float *taps, const float *x,
                                  const float *y, const float *dy, int images, int shares,
                                  float *d_taps, double *d_bias, float *dx) {
    size_t small = (size_t)block->side * block->side * block->inputs;
    size_t large = (size_t)output_side(block) * output_side(block) * block->maps;
    size_t weights = (size_t)KERNEL * KERNEL * block->inputs * block->maps;
    FOR_EACH_SHARE(share, shares) {
        Band band = new_band(block);
        float *d_sum = floats(large);
        int stop = share_start(images, share + 1, shares);
        for (int image = share_start(images, share, shares); image < stop; image++) {
            pass_gate(block, y + image * large, dy + image * large, d_sum,
                      d_bias + share * block->maps);
            image_backward(block, band, taps, x + image * small, d_sum, d_taps + share * weights,
                           dx + image * small);
        }
        free(band.mixed), free(band.wide), free(d_sum);
    }
}
