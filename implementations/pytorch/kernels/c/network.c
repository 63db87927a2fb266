/* A training step, the parts of it that follow the stem, and inference. */
#include <math.h>
#include <stdint.h>

#include "decoder.h"
#include "routing.h"
#include "stem.h"

enum { MASK_TRUE, MASK_PREDICTED, MASK_NONE };

/* `layouts.py` declares the same layout. */
typedef struct {
    Stem stem;
    Routing routing;
    int objects, decoder_mask, decoder_depth, update_count;
    float reconstruction_weight;
    const Dense *decoder;
    const Update *updates; /* of every parameter but the decoder's */
} Network;

static size_t primary_size(const Network *network) {
    return (size_t)network->routing.lower * network->routing.lower_dimension;
}

static size_t capsules_size(const Network *network) {
    return (size_t)network->routing.classes * network->routing.dimension;
}

EXPORTED void route_all(const Network *network, const float *primary, int images, int shares,
                        float *v) {
    FOR_EACH_SHARE(share, shares) {
        Routed routed = new_routed(&network->routing);
        int stop = share_start(images, share + 1, shares);
        for (int image = share_start(images, share, shares); image < stop; image++)
            route(&network->routing, primary + image * primary_size(network), routed,
                  v + image * capsules_size(network));
        free_routed(routed);
    }
}

static double relu(double x) { return x <= 0 ? 0 : x; }

/* One image's margin loss (eq. 7), its capsules' lengths, and the gradient of `weight` times it. */
static double margin_loss(const Network *network, const float *v, const int64_t *labels,
                          double weight, float *lengths, float *d_v) {
    int n = network->routing.dimension;
    double loss = 0;
    for (int j = 0; j < network->routing.classes; j++, v += n, d_v += n) {
        double squared = 1e-7, target = 0;
        for (int e = 0; e < n; e++) squared += (double)v[e] * v[e];
        for (int object = 0; object < network->objects; object++) target += labels[object] == j;
        double length = sqrt(squared), short_by = relu(0.9 - length), long_by = relu(length - 0.1);
        loss += target * short_by * short_by + 0.5 * (1 - target) * long_by * long_by;
        double d_length = (1 - target) * long_by - 2 * target * short_by;
        for (int e = 0; e < n; e++) d_v[e] = weight * d_length / length * v[e];
        lengths[j] = length;
    }
    return loss;
}

static int longest(const float *lengths, int classes, int except) {
    int best = except == 0;
    for (int j = 0; j < classes; j++)
        if (j != except && lengths[j] > lengths[best]) best = j;
    return best;
}

/* The part of an image's capsules from which the decoder draws one of its objects. */
static Range unmasked(const Network *network, const float *lengths, const int64_t *labels,
                      int object) {
    int classes = network->routing.classes, n = network->routing.dimension, chosen = labels[object];
    if (network->decoder_mask == MASK_NONE) return (Range){0, classes * n};
    if (network->decoder_mask == MASK_PREDICTED) {
        int first = chosen = longest(lengths, classes, -1);
        if (network->objects == 2) {
            int second = longest(lengths, classes, first);
            int swap = (second == labels[0]) + (first == labels[1]) >
                       (first == labels[0]) + (second == labels[1]);
            if (object != swap) chosen = second;
        }
    }
    return (Range){chosen * n, (chosen + 1) * n};
}

/* Trains the decoder, adds to `d_v`, and returns the weighted error. */
static double reconstruction_loss(const Network *network, AdamStep step, const float *v,
                                  const float *lengths, const int64_t *labels, const float *targets,
                                  int images, int shares, float *d_v) {
    int objects = network->objects, rows = images * objects;
    size_t size = capsules_size(network);
    float *masked = zeros(rows * size, sizeof(float));
    Range *seen = allocate(rows, sizeof(Range));
    for (int row = 0; row < rows; row++) {
        size_t image = row / objects;
        seen[row] = unmasked(network, lengths + image * network->routing.classes,
                             labels + image * objects, row % objects);
        for (int e = seen[row].first; e < seen[row].stop; e++)
            masked[row * size + e] = v[image * size + e];
    }
    double error = decoder_step(network->decoder, network->decoder_depth, step, masked, targets,
                                rows, network->reconstruction_weight, shares);
    for (int row = 0; row < rows; row++)
        for (int e = seen[row].first; e < seen[row].stop; e++)
            d_v[row / objects * size + e] += masked[row * size + e];
    free(masked), free(seen);
    return network->reconstruction_weight * error;
}

EXPORTED void route_all_back(const Network *network, const float *primary, const float *d_v,
                             int images, float *d_primary) {
    const Routing *routing = &network->routing;
    size_t pairs = (size_t)routing->classes * routing->lower, size = primary_size(network);
    memset(routing->weights.gradient, 0, sizeof(float) * size * capsules_size(network));
    if (routing->log_priors.values) memset(routing->log_priors.gradient, 0, sizeof(float) * pairs);
    Routed routed = new_routed(routing);
    float *v = floats(capsules_size(network));
    for (int image = 0; image < images; image++) {
        route(routing, primary + image * size, routed, v);
        route_back(routing, primary + image * size, routed, d_v + image * capsules_size(network),
                   d_primary + image * size);
    }
    free_routed(routed), free(v);
}

/* Returns the loss, with or without the margin loss, and gives its gradient at the class capsules.
 * Trains the decoder. Of the classifier, only the capsules' number and dimension are read. */
EXPORTED double head_step(const Network *network, const AdamStep *step, const float *v,
                          const int64_t *labels, const float *targets, int images, int shares,
                          int with_margin, float *d_v) {
    size_t size = capsules_size(network), classes = network->routing.classes;
    float *lengths = floats(images * classes);
    double loss = 0;
    for (int image = 0; image < images; image++)
        loss += margin_loss(network, v + image * size, labels + image * network->objects,
                            1.0 / images, lengths + image * classes, d_v + image * size) / images;
    if (!with_margin) loss = 0, memset(d_v, 0, images * size * sizeof(float));
    if (network->decoder_depth)
        loss +=
            reconstruction_loss(network, *step, v, lengths, labels, targets, images, shares, d_v);
    free(lengths);
    return loss;
}

/* Returns the loss from before the step. */
EXPORTED double train_step(const Network *network, const AdamStep *step, const float *pixels,
                           const int64_t *labels, const float *targets, int images, int shares) {
    size_t size = capsules_size(network);
    float *primary = floats(images * primary_size(network)), *v = floats(images * size);
    float *d_primary = floats(images * primary_size(network)), *d_v = floats(images * size);

    Stem stem = stem_forward(&network->stem, pixels, images, shares, primary);
    route_all(network, primary, images, shares, v);
    double loss = head_step(network, step, v, labels, targets, images, shares, 1, d_v);
    route_all_back(network, primary, d_v, images, d_primary);
    stem_backward(&stem, pixels, images, shares, d_primary);
    stem_free(&stem);
    adam_update_all(*step, network->updates, network->update_count, shares);

    free(primary), free(v), free(d_primary), free(d_v);
    return loss;
}

EXPORTED void predict(const Network *network, const float *pixels, int images, int shares,
                      float *v) {
    float *primary = floats(images * primary_size(network));
    stem_predict(&network->stem, pixels, images, shares, primary);
    route_all(network, primary, images, shares, v);
    free(primary);
}
