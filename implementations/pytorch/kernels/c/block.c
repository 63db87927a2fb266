#include "block.h"

#include <math.h>

/* Float sums run over one row of a map, and doubles take it from there. */

double *new_sums(const Block *block, int shares) {
    return zeros((size_t)shares * 2 * block->maps, sizeof(double));
}

static double total(const Block *block, const double *sums, int shares, int row, int map) {
    double sum = 0;
    for (int share = 0; share < shares; share++) sum += sums[(share * 2 + row) * block->maps + map];
    return sum;
}

static size_t row_offset(const Block *block, int image, int y) {
    return ((size_t)image * block->side + y) * block->side * block->maps;
}

static float *sheet_row(const Block *block, Sheet sheet, int y) {
    return sheet.at + (size_t)y * sheet.side * block->maps;
}

static void clear_margin(const Block *block, Sheet sheet) {
    for (int y = 0; y < sheet.side; y++) {
        int used = y < block->side ? min(block->side, sheet.side) : 0;
        memset(sheet_row(block, sheet, y) + used * block->maps, 0,
               sizeof(float) * (sheet.side - used) * block->maps);
    }
}

void block_keep(const Block *shared, int image, Sheet convolved, double *sums) {
    const Block block = *shared; /* A copy stays in registers, whatever is stored. */
    for (int y = 0; y < block.side; y++) {
        const float *in = sheet_row(&block, convolved, y);
        float *out = block.kept + row_offset(&block, image, y);
        for (int c = 0; c < block.maps; c += LANES) {
            /* Sums about the row's first value, lest a large mean drown the variance. */
            vec bias = VEC(block.bias.values + c), pivot = {0}, sum = {0}, squares = {0};
            for (int x = 0; x < block.side; x++) {
                vec value = VEC(in + x * block.maps + c) + bias;
                if (!block.norm_first) value = gated(value, value, block.slope);
                VEC(out + x * block.maps + c) = value;
                fetch_ahead(out + x * block.maps + c);
                if (x == 0) pivot = value;
                sum += value - pivot;
                squares += (value - pivot) * (value - pivot);
            }
            if (!sums) continue;
            wide whole = WIDENED(sum) + (double)block.side * WIDENED(pivot);
            WIDE(sums + c) += whole;
            WIDE(sums + block.maps + c) +=
                WIDENED(squares) + WIDENED(pivot) * (WIDENED(sum) + whole);
        }
    }
}

void block_use_batch_statistics(const Block *block, int images, double *sums, int shares) {
    double count = (double)images * block->side * block->side;
    for (int c = 0; c < block->maps; c++) {
        double mean = total(block, sums, shares, 0, c) / count;
        double variance = total(block, sums, shares, 1, c) / count - mean * mean;
        double unbiased = count > 1 ? variance * count / (count - 1) : 0 * variance;
        block->mean[c] = mean;
        block->inverse_deviation[c] = 1 / sqrt(variance + block->epsilon);
        block->moving_mean[c] += block->momentum * (mean - block->moving_mean[c]);
        block->moving_variance[c] += block->momentum * (unbiased - block->moving_variance[c]);
    }
    free(sums);
}

void block_use_moving_statistics(const Block *block) {
    for (int c = 0; c < block->maps; c++) {
        block->mean[c] = block->moving_mean[c];
        block->inverse_deviation[c] = 1 / sqrt((double)block->moving_variance[c] + block->epsilon);
    }
}

/* The norm of LANES maps. */
typedef struct {
    vec mean, inverse_deviation, scale, beta;
} Norm;

INLINE Norm norm_of(const Block *block, int c) {
    vec inverse = VEC(block->inverse_deviation + c);
    return (Norm){VEC(block->mean + c), inverse, inverse * VEC(block->gamma.values + c),
                  VEC(block->beta.values + c)};
}

INLINE vec normalised(Norm norm, vec value) { return (value - norm.mean) * norm.scale + norm.beta; }

void block_output(const Block *shared, int image, Sheet output) {
    const Block block = *shared;
    int side = min(block.side, output.side);
    for (int y = 0; y < side; y++) {
        const float *in = block.kept + row_offset(&block, image, y);
        float *out = sheet_row(&block, output, y);
        for (int c = 0; c < block.maps; c += LANES) {
            Norm norm = norm_of(&block, c);
            for (int at = c; at < side * block.maps; at += block.maps) {
                fetch_ahead(in + at);
                vec value = normalised(norm, VEC(in + at));
                VEC(out + at) = block.norm_first ? gated(value, value, block.slope) : value;
            }
        }
    }
    clear_margin(&block, output);
}

void block_take_gradient(const Block *shared, int image, Sheet d_output, float *d_normalised,
                         double *sums) {
    const Block block = *shared;
    for (int y = 0; y < block.side; y++) {
        /* Past the sheet, nothing read the block's output. */
        int read = y < d_output.side ? min(block.side, d_output.side) * block.maps : 0;
        const float *in = read ? sheet_row(&block, d_output, y) : NULL;
        const float *kept = block.kept + row_offset(&block, image, y);
        float *out = d_normalised + row_offset(&block, image, y);
        for (int c = 0; c < block.maps; c += LANES) {
            Norm norm = norm_of(&block, c);
            vec sum = {0}, weighted = {0};
            for (int at = c; at < read; at += block.maps) {
                fetch_ahead(kept + at), fetch_ahead(out + at);
                vec value = VEC(kept + at), gradient = VEC(in + at);
                if (block.norm_first)
                    gradient = gated(normalised(norm, value), gradient, block.slope);
                VEC(out + at) = gradient;
                sum += gradient;
                weighted += gradient * (value - norm.mean);
            }
            WIDE(sums + c) += WIDENED(sum);
            WIDE(sums + block.maps + c) += WIDENED(weighted);
        }
        memset(out + read, 0, sizeof(float) * (block.side * block.maps - read));
    }
}

void block_finish_norm_gradients(const Block *block, double *sums, int shares) {
    for (int c = 0; c < block->maps; c++) {
        block->beta.gradient[c] = total(block, sums, shares, 0, c);
        block->gamma.gradient[c] = total(block, sums, shares, 1, c) * block->inverse_deviation[c];
    }
    free(sums);
}

void block_pass_gradient(const Block *shared, int image, int images, const float *d_normalised,
                         Sheet d_convolved, double *sums) {
    const Block block = *shared;
    float one_in = 1 / ((double)images * block.side * block.side);
    for (int y = 0; y < block.side; y++) {
        const float *in = d_normalised + row_offset(&block, image, y);
        const float *kept = block.kept + row_offset(&block, image, y);
        float *out = sheet_row(&block, d_convolved, y);
        for (int c = 0; c < block.maps; c += LANES) {
            Norm norm = norm_of(&block, c);
            /* What flows back through the batch's mean and through its variance. */
            vec level = VEC(block.beta.gradient + c) * one_in;
            vec tilt = VEC(block.gamma.gradient + c) * one_in * norm.inverse_deviation;
            vec sum = {0};
            for (int at = c; at < block.side * block.maps; at += block.maps) {
                fetch_ahead(kept + at), fetch_ahead(in + at);
                vec value = VEC(kept + at);
                vec gradient = norm.scale * (VEC(in + at) - level - (value - norm.mean) * tilt);
                if (!block.norm_first) gradient = gated(value, gradient, block.slope);
                VEC(out + at) = gradient;
                sum += gradient;
            }
            WIDE(sums + c) += WIDENED(sum);
        }
    }
    clear_margin(&block, d_convolved);
}

void block_finish_bias_gradient(const Block *block, double *sums, int shares) {
    for (int c = 0; c < block->maps; c++)
        block->bias.gradient[c] = total(block, sums, shares, 0, c);
    free(sums);
}
