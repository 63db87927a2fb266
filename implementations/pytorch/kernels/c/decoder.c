/* Its weights are most of the network's, and moving them is the cost. So a few rows at a time pass
 * the gradient down, get their own, and take their Adam step, all while they are in the cache.
 */
#include "decoder.h"

#include <math.h>

#include "product.h"

#define ROWS_AT_ONCE 24

/* y (rows, outputs), before the activation. The rows lie across the vectors' lanes. */
static float *forward(const Dense *layer, const float *x, int rows, int shares) {
    size_t inputs = layer->inputs, outputs = layer->outputs, lanes = divide_up(rows, LANES) * LANES;
    float *across = zeros(inputs * lanes, sizeof(float)), *sums = floats(outputs * lanes);
    float *y = floats(rows * outputs);
    for (int row = 0; row < rows; row++)
        for (size_t i = 0; i < inputs; i++) across[i * lanes + row] = x[row * inputs + i];
    FOR_EACH_SHARE(share, shares) {
        int first = share_start(outputs, share, shares),
            stop = share_start(outputs, share + 1, shares);
        if (first == stop) continue;
        Strided weights = {layer->weights.values + first * inputs, inputs, 1};
        product(stop - first, lanes, inputs, weights, across, sums + first * lanes, REPLACE);
        for (int row = 0; row < rows; row++)
            for (int o = first; o < stop; o++)
                y[row * outputs + o] = sums[o * lanes + row] + layer->bias.values[o];
    }
    free(across), free(sums);
    return y;
}

/* Returns the gradient at x, from the weights as they were. */
static float *backward(const Dense *layer, AdamStep step, const float *x, const float *dy, int rows,
                       int shares) {
    size_t inputs = layer->inputs, outputs = layer->outputs, size = rows * inputs;
    float *dx = zeros(shares * size, sizeof(float));
    FOR_EACH_SHARE(share, shares) {
        float *scratch = floats(ROWS_AT_ONCE * inputs);
        int stop = share_start(outputs, share + 1, shares);
        for (int o = share_start(outputs, share, shares); o < stop; o += ROWS_AT_ONCE) {
            int count = min(ROWS_AT_ONCE, stop - o);
            float *d_weights = layer->d_weights ? layer->d_weights + o * inputs : scratch;
            product(rows, inputs, count, (Strided){dy + o, outputs, 1},
                    layer->weights.values + o * inputs, dx + share * size, ADD);
            product(count, inputs, rows, (Strided){dy + o, 1, outputs}, x, d_weights, REPLACE);
            float d_bias[ROWS_AT_ONCE] = {0};
            for (int row = 0; row < rows; row++)
                for (int i = 0; i < count; i++) d_bias[i] += dy[row * outputs + o + i];
            if (layer->d_weights) {
                memcpy(layer->d_bias + o, d_bias, count * sizeof(float));
            } else {
                adam_update(step, layer->weights, o * inputs, count * inputs, d_weights);
                adam_update(step, layer->bias, o, count, d_bias);
            }
        }
        free(scratch);
    }
    for (int share = 1; share < shares; share++)
        for (size_t i = 0; i < size; i++) dx[i] += dx[share * size + i];
    return dx;
}

/* Returns the mean squared error, and turns `logits` into the gradient of `weight` times it. */
static double squared_error(float *logits, const float *targets, size_t count, float weight) {
    double sum = 0;
    float factor = 2.0 * weight / count;
    for (size_t i = 0; i < count; i++) {
        float pixel = 1 / (1 + expf(-logits[i])), error = pixel - targets[i];
        sum += error * error;
        logits[i] = factor * error * pixel * (1 - pixel);
    }
    return sum / count;
}

double decoder_step(const Dense *layers, int depth, AdamStep step, float *capsules,
                    const float *targets, int rows, float weight, int shares) {
    float *x[depth + 1];
    x[0] = capsules;
    for (int n = 0; n < depth; n++) {
        float *y = x[n + 1] = forward(layers + n, x[n], rows, shares);
        for (size_t i = 0; n + 1 < depth && i < (size_t)rows * layers[n].outputs; i += LANES)
            VEC(y + i) = gated(VEC(y + i), VEC(y + i), 0);
    }
    float *dy = x[depth];
    double error = squared_error(dy, targets, (size_t)rows * layers[depth - 1].outputs, weight);
    for (int n = depth - 1; n >= 0; n--) {
        float *dx = backward(layers + n, step, x[n], dy, rows, shares);
        free(dy);
        dy = dx;
        if (n == 0) break;
        for (size_t i = 0; i < (size_t)rows * layers[n].inputs; i += LANES)
            VEC(dx + i) = gated(VEC(x[n] + i), VEC(dx + i), 0);
        free(x[n]);
    }
    memcpy(capsules, dy, sizeof(float) * rows * layers[0].inputs);
    free(dy);
    return error;
}
