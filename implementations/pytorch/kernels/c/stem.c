#include "stem.h"

#include "product.h"
#include "winograd.h"

/* Images that pass through all the blocks together at inference, with their maps in the cache. */
#define INFERENCE_CHUNK 8

static Range share_of(int images, int share, int shares) {
    return (Range){share_start(images, share, shares), share_start(images, share + 1, shares)};
}

static Sheet new_sheet(int side, int maps) {
    return (Sheet){floats((size_t)side * side * maps), side};
}

static double *sums_of(const Block *block, double *sums, int share) {
    return sums + (size_t)share * 2 * block->maps;
}

/* The first block has too few inputs for Winograd: it multiplies patches, (taps, pixels). */

static int taps_of(const Block *block) { return block->kernel * block->kernel * block->inputs; }

static void cut_patches(const Stem *stem, const float *pixels, int image, float *restrict patches) {
    const Block *block = stem->blocks;
    int side = block->side, run = block->kernel * block->inputs;
    int row = stem->image_side * block->inputs, step = block->stride * block->inputs;
    pixels += (size_t)image * stem->image_side * row;
    for (int tap = 0; tap < taps_of(block); tap++)
        for (int y = 0; y < side; y++, patches += side) {
            const float *line = pixels + (y * block->stride + tap / run) * row + tap % run;
            if (step == 1)
                memcpy(patches, line, side * sizeof(float));
            else
                for (int x = 0; x < side; x++) patches[x] = line[x * step];
        }
}

static void first_block(const Stem *stem, const float *filters, const float *pixels, Range range,
                        double *sums) {
    const Block *block = stem->blocks;
    int area = block->side * block->side, taps = taps_of(block);
    float *patches = floats((size_t)taps * area);
    Sheet y = new_sheet(block->side, block->maps);
    for (int image = range.first; image < range.stop; image++) {
        cut_patches(stem, pixels, image, patches);
        product(area, block->maps, taps, (Strided){patches, 1, area}, filters, y.at, REPLACE);
        block_keep(block, image, y, sums);
    }
    free(patches), free(y.at);
}

static void first_block_back(const Stem *stem, const float *pixels, int images, Range range,
                             const float *d_normalised, float *d_filters, double *bias_sums) {
    const Block *block = stem->blocks;
    int area = block->side * block->side, taps = taps_of(block);
    float *patches = floats((size_t)taps * area);
    Sheet dy = new_sheet(block->side, block->maps);
    for (int image = range.first; image < range.stop; image++) {
        cut_patches(stem, pixels, image, patches);
        block_pass_gradient(block, image, images, d_normalised, dy, bias_sums);
        product(taps, block->maps, area, (Strided){patches, area, 1}, dy.at, d_filters, ADD);
    }
    free(patches), free(dy.at);
}

/* The later blocks. */

static Winograd plan_of(const Block *block) {
    return winograd_plan(block->stride, block->inputs, block->maps, block->side);
}

static size_t filter_size(const Stem *stem, int n) {
    const Block *block = stem->blocks + n;
    return (size_t)block->maps *
           (n ? plan_of(block).filter_planes * block->inputs : taps_of(block));
}

typedef struct {
    Winograd plan;
    Sheet x, y;
    float *x_planes, *y_planes;
} Scratch;

static Scratch new_scratch(const Block *block) {
    Winograd plan = plan_of(block);
    return (Scratch){plan, new_sheet(plan.input_side, plan.inputs),
                     new_sheet(plan.output_side, plan.maps), floats(plan.planes * plan.input_plane),
                     floats(plan.planes * plan.output_plane)};
}

static void free_scratch(Scratch s) {
    free(s.x.at), free(s.y.at), free(s.x_planes), free(s.y_planes);
}

static void later_block(const Block *block, const float *filters, Range range, double *sums) {
    Scratch s = new_scratch(block);
    for (int first = range.first; first < range.stop; first += s.plan.group) {
        int count = min(s.plan.group, range.stop - first);
        for (int i = 0; i < count; i++) {
            block_output(block - 1, first + i, s.x);
            winograd_spread_input(&s.plan, s.x.at, s.x_planes, i);
        }
        winograd_multiply(&s.plan, count, filters, s.x_planes, s.y_planes);
        for (int i = 0; i < count; i++) {
            winograd_gather_output(&s.plan, s.y_planes, i, s.y.at);
            block_keep(block, first + i, s.y, sums);
        }
    }
    free_scratch(s);
}

/* The gradient at one norm's output, with the sums for its β and γ. */
typedef struct {
    float *at;
    double *sums;
} Flow;

static Flow new_flow(const Block *block, int images, int shares) {
    return (Flow){floats((size_t)images * block->side * block->side * block->maps),
                  new_sums(block, shares)};
}

static void later_block_back(const Block *block, const float *filters, int images, Range range,
                             const float *d_normalised, float *d_filters, double *bias_sums,
                             Flow below) {
    Scratch s = new_scratch(block);
    for (int first = range.first; first < range.stop; first += s.plan.group) {
        int count = min(s.plan.group, range.stop - first);
        for (int i = 0; i < count; i++) {
            block_pass_gradient(block, first + i, images, d_normalised, s.y, bias_sums);
            winograd_spread_gradient(&s.plan, s.y.at, s.y_planes, i);
            /* Transforming the input again is quicker than fetching it from memory. */
            block_output(block - 1, first + i, s.x);
            winograd_spread_input(&s.plan, s.x.at, s.x_planes, i);
        }
        winograd_multiply_back(&s.plan, count, filters, s.x_planes, s.y_planes, d_filters);
        for (int i = 0; i < count; i++) {
            winograd_gather_gradient(&s.plan, s.x_planes, i, s.x.at);
            block_take_gradient(block - 1, first + i, s.x, below.at, below.sums);
        }
    }
    free_scratch(s);
}

/* The primary capsules' depthwise convolution, which has one output position. */

static void primary(const Stem *stem, Range range, float *capsules) {
    const Block *last = stem->blocks + BLOCKS - 1;
    int side = stem->primary_side, maps = last->maps;
    Sheet x = new_sheet(side, maps);
    for (int image = range.first; image < range.stop; image++) {
        block_output(last, image, x);
        for (int c = 0; c < maps; c += LANES) {
            vec sum = {0};
            for (int row = 0; row < side; row++) {
                vec part = {0};
                for (int at = row * side * maps + c; at < (row + 1) * side * maps; at += maps)
                    part += VEC(x.at + at) * VEC(stem->primary_kernel.values + at);
                sum += part;
            }
            VEC(capsules + (size_t)image * maps + c) = sum + VEC(stem->primary_bias.values + c);
        }
    }
    free(x.at);
}

static void primary_back(const Stem *stem, Range range, const float *d_capsules, float *d_kernel,
                         Flow below) {
    const Block *last = stem->blocks + BLOCKS - 1;
    int side = stem->primary_side, maps = last->maps;
    Sheet x = new_sheet(side, maps);
    for (int image = range.first; image < range.stop; image++) {
        block_output(last, image, x);
        for (int pixel = 0; pixel < side * side * maps; pixel += maps)
            for (int c = 0; c < maps; c += LANES) {
                vec gradient = VEC(d_capsules + (size_t)image * maps + c);
                VEC(d_kernel + pixel + c) += gradient * VEC(x.at + pixel + c);
                VEC(x.at + pixel + c) = gradient * VEC(stem->primary_kernel.values + pixel + c);
            }
        block_take_gradient(last, image, x, below.at, below.sums);
    }
    free(x.at);
}

/* Whole passes. */

static float *forward_filters(const Stem *stem, int n, int shares) {
    const Block *block = stem->blocks + n;
    float *filters = floats(filter_size(stem, n));
    if (n) {
        Winograd plan = plan_of(block);
        FOR_EACH_SHARE(share, shares)
            winograd_forward_filters(&plan, block->weights.values, filters, share, shares);
    } else {
        for (int tap = 0, taps = taps_of(block); tap < taps; tap++)
            for (int map = 0; map < block->maps; map++)
                filters[tap * block->maps + map] = block->weights.values[map * taps + tap];
    }
    return filters;
}

static void run_block(const Stem *stem, int n, const float *filters, const float *pixels,
                      Range range, double *sums) {
    if (n)
        later_block(stem->blocks + n, filters, range, sums);
    else
        first_block(stem, filters, pixels, range, sums);
}

static Stem with_room(const Stem *stem, int images) {
    Stem copy = *stem;
    for (Block *block = copy.blocks; block < copy.blocks + BLOCKS; block++) {
        block->mean = floats(block->maps), block->inverse_deviation = floats(block->maps);
        block->kept = floats((size_t)images * block->side * block->side * block->maps);
    }
    return copy;
}

void stem_free(const Stem *stem) {
    for (const Block *block = stem->blocks; block < stem->blocks + BLOCKS; block++)
        free(block->mean), free(block->inverse_deviation), free(block->kept);
}

Stem stem_forward(const Stem *model, const float *pixels, int images, int shares, float *capsules) {
    Stem stem = with_room(model, images);
    for (int n = 0; n < BLOCKS; n++) {
        const Block *block = stem.blocks + n;
        float *filters = forward_filters(&stem, n, shares);
        double *sums = new_sums(block, shares);
        FOR_EACH_SHARE(share, shares)
            run_block(&stem, n, filters, pixels, share_of(images, share, shares),
                      sums_of(block, sums, share));
        block_use_batch_statistics(block, images, sums, shares);
        free(filters);
    }
    FOR_EACH_SHARE(share, shares) primary(&stem, share_of(images, share, shares), capsules);
    return stem;
}

/* Without batch statistics, only the top-left squares that reach a capsule are needed. */
static Stem visible_part(const Stem *stem) {
    Stem copy = *stem;
    for (int n = BLOCKS - 1, side = stem->primary_side; n >= 0; n--) {
        copy.blocks[n].side = side;
        side = (side - 1) * copy.blocks[n].stride + copy.blocks[n].kernel;
    }
    return copy;
}

void stem_predict(const Stem *model, const float *pixels, int images, int shares, float *capsules) {
    Stem visible = visible_part(model);
    size_t image_size = (size_t)model->image_side * model->image_side * model->blocks[0].inputs;
    float *filters[BLOCKS];
    for (int n = 0; n < BLOCKS; n++) filters[n] = forward_filters(&visible, n, shares);
    FOR_EACH_SHARE(share, shares) {
        Stem stem = with_room(&visible, INFERENCE_CHUNK);
        for (int n = 0; n < BLOCKS; n++) block_use_moving_statistics(stem.blocks + n);
        Range range = share_of(images, share, shares);
        for (int first = range.first; first < range.stop; first += INFERENCE_CHUNK) {
            Range chunk = {0, min(INFERENCE_CHUNK, range.stop - first)};
            for (int n = 0; n < BLOCKS; n++)
                run_block(&stem, n, filters[n], pixels + first * image_size, chunk, NULL);
            primary(&stem, chunk, capsules + (size_t)first * stem.blocks[BLOCKS - 1].maps);
        }
        stem_free(&stem);
    }
    for (int n = 0; n < BLOCKS; n++) free(filters[n]);
}

static void add_rows(const float *rows, int count, size_t size, float *sum) {
    memcpy(sum, rows, size * sizeof(float));
    for (int row = 1; row < count; row++)
        for (size_t i = 0; i < size; i++) sum[i] += rows[row * size + i];
}

static Flow primary_backward(const Stem *stem, int images, int shares, const float *d_capsules) {
    const Block *last = stem->blocks + BLOCKS - 1;
    size_t size = (size_t)stem->primary_side * stem->primary_side * last->maps;
    float *d_kernel = zeros(shares * size, sizeof(float));
    Flow below = new_flow(last, images, shares);
    FOR_EACH_SHARE(share, shares)
        primary_back(stem, share_of(images, share, shares), d_capsules, d_kernel + share * size,
                     (Flow){below.at, sums_of(last, below.sums, share)});
    add_rows(d_kernel, shares, size, stem->primary_kernel.gradient);
    add_rows(d_capsules, images, last->maps, stem->primary_bias.gradient);
    free(d_kernel);
    return below;
}

static Flow later_backward(const Stem *stem, int n, int images, int shares,
                           const float *d_normalised) {
    const Block *block = stem->blocks + n;
    Winograd plan = plan_of(block);
    size_t size = filter_size(stem, n);
    float *filters = floats(size), *d_filters = floats(shares * size);
    double *bias_sums = new_sums(block, shares);
    Flow below = new_flow(block - 1, images, shares);
    FOR_EACH_SHARE(share, shares)
        winograd_backward_filters(&plan, block->weights.values, filters, share, shares);
    FOR_EACH_SHARE(share, shares)
        later_block_back(block, filters, images, share_of(images, share, shares), d_normalised,
                         memset(d_filters + share * size, 0, size * sizeof(float)),
                         sums_of(block, bias_sums, share),
                         (Flow){below.at, sums_of(block - 1, below.sums, share)});
    FOR_EACH_SHARE(share, shares)
        winograd_weight_gradient(&plan, d_filters, block->weights.gradient, share, shares);
    block_finish_bias_gradient(block, bias_sums, shares);
    free(filters), free(d_filters);
    return below;
}

static void first_backward(const Stem *stem, const float *pixels, int images, int shares,
                           const float *d_normalised) {
    const Block *block = stem->blocks;
    size_t size = filter_size(stem, 0);
    float *d_filters = zeros(shares * size, sizeof(float)), *sum = floats(size);
    double *bias_sums = new_sums(block, shares);
    FOR_EACH_SHARE(share, shares)
        first_block_back(stem, pixels, images, share_of(images, share, shares), d_normalised,
                         d_filters + share * size, sums_of(block, bias_sums, share));
    add_rows(d_filters, shares, size, sum);
    for (int tap = 0, taps = taps_of(block); tap < taps; tap++)
        for (int map = 0; map < block->maps; map++)
            block->weights.gradient[map * taps + tap] = sum[tap * block->maps + map];
    block_finish_bias_gradient(block, bias_sums, shares);
    free(d_filters), free(sum);
}

void stem_backward(const Stem *stem, const float *pixels, int images, int shares,
                   const float *d_capsules) {
    Flow flow = primary_backward(stem, images, shares, d_capsules);
    for (int n = BLOCKS - 1; n > 0; n--) {
        block_finish_norm_gradients(stem->blocks + n, flow.sums, shares);
        Flow below = later_backward(stem, n, images, shares, flow.at);
        free(flow.at);
        flow = below;
    }
    block_finish_norm_gradients(stem->blocks, flow.sums, shares);
    first_backward(stem, pixels, images, shares, flow.at);
    free(flow.at);
}
