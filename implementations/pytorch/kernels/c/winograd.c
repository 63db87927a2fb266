#include "winograd.h"

#include "product.h"

#define MOST 7

/* In one dimension, y = outputᵀ · ((filter · w) ⊙ (input · x)). Rows are planes. */
typedef struct {
    int stride, outputs, planes, filters;
    int filter_of[MOST];
    float input[MOST][MOST], filter[MOST][MOST], output[MOST][MOST];
} Scheme;

/* Stride 1: F(4, 3) on the points 0, ±P, ±Q and ∞. It has half the rounding error of the usual
 * ±1 and ±2, and its input and output coefficients are exact in binary. */
#define P 0.75
#define Q 1.5
#define INPUT_ROW(p, q) {0, -(p) * (q) * (q), -(q) * (q), p, 1}
#define WEIGHT(p, q) (1 / (2 * (p) * (p) * ((p) * (p) - (q) * (q))))
#define FILTER_ROW(p, q) {WEIGHT(p, q), WEIGHT(p, q) * (p), WEIGHT(p, q) * (p) * (p)}
#define OUTPUT_ROW(p) {1, p, (p) * (p), (p) * (p) * (p)}

static const Scheme STRIDE_1 = {
    .stride = 1, .outputs = 4, .planes = 6, .filters = 6,
    .filter_of = {0, 1, 2, 3, 4, 5},
    .input = {{P * P * Q * Q, 0, -(P * P + Q * Q), 0, 1},
              INPUT_ROW(P, Q), INPUT_ROW(-P, Q), INPUT_ROW(Q, P), INPUT_ROW(-Q, P),
              {0, P * P * Q * Q, 0, -(P * P + Q * Q), 0, 1}},
    .filter = {{1 / (P * P * Q * Q)},
               FILTER_ROW(P, Q), FILTER_ROW(-P, Q), FILTER_ROW(Q, P), FILTER_ROW(-Q, P),
               {0, 0, 1}},
    .output = {{1}, OUTPUT_ROW(P), OUTPUT_ROW(-P), OUTPUT_ROW(Q), OUTPUT_ROW(-Q), {0, 0, 0, 1}},
};

/* Stride 2: even pixels meet the outer two weights, which is F(3, 2), and odd pixels the middle
 * one. That is 49 products for a 3×3 tile, in place of 81. */
static const Scheme STRIDE_2 = {
    .stride = 2, .outputs = 3, .planes = 7, .filters = 5,
    .filter_of = {0, 1, 2, 3, 4, 4, 4},
    .input = {{1, 0, 0, 0, -1}, {0, 0, 1, 0, 1}, {0, 0, -1, 0, 1}, {0, 0, -1, 0, 0, 0, 1},
              {0, 1}, {0, 0, 0, 1}, {0, 0, 0, 0, 0, 1}},
    .filter = {{1}, {0.5, 0, 0.5}, {0.5, 0, -0.5}, {0, 0, 1}, {0, 1}},
    .output = {{1}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}, {1}, {0, 1}, {0, 0, 1}},
};

/* The scheme becomes a constant in each branch, so that its loops unroll and its zeros vanish. */
#define WITH_SCHEME(function, plan, ...)                       \
    (plan->stride == 1 ? function(&STRIDE_1, plan, __VA_ARGS__) \
                       : function(&STRIDE_2, plan, __VA_ARGS__))

/* Rows for one product. With fewer it waits for the filters, and with more for the planes. */
#define GROUP_ROWS 75

Winograd winograd_plan(int stride, int inputs, int maps, int side) {
    const Scheme *scheme = stride == 1 ? &STRIDE_1 : &STRIDE_2;
    int tiles = divide_up(side, scheme->outputs), group = max(1, GROUP_ROWS / (tiles * tiles));
    size_t rows = (size_t)group * tiles * tiles;
    return (Winograd){
        .stride = stride, .inputs = inputs, .maps = maps, .tiles = tiles, .group = group,
        .input_side = (tiles - 1) * scheme->outputs * stride + scheme->planes,
        .output_side = tiles * scheme->outputs,
        .planes = scheme->planes * scheme->planes,
        .filter_planes = scheme->filters * scheme->filters,
        /* An odd number of cache lines, or all planes would compete for the same few. */
        .input_plane = rows * inputs | 16,
        .output_plane = rows * maps | 16,
    };
}

/* A square of vectors in memory. */
typedef struct {
    float *at;
    ptrdiff_t row, column;
} Square;

typedef enum { AS_IS, TRANSPOSED } Way;

INLINE vec combination(const float matrix[MOST][MOST], const Way way, const int row, const int from,
                       const vec *values) {
    /* Adding to −0 changes nothing, so the compiler drops it. */
    vec sum = -(vec){0};
    UNROLLED for (int j = 0; j < from; j++) {
        float coefficient = way == TRANSPOSED ? matrix[j][row] : matrix[row][j];
        if (coefficient != 0) sum += coefficient * values[j];
    }
    return sum;
}

/* out (to × to) = or += M · in (from × from) · Mᵀ */
INLINE void transform(const float matrix[MOST][MOST], const Way way, const int from, const int to,
                      Square in, Square out, const Into into) {
    vec half[MOST][MOST];
    UNROLLED for (int i = 0; i < from; i++) {
        vec line[MOST];
        UNROLLED for (int j = 0; j < from; j++) line[j] = VEC(in.at + i * in.row + j * in.column);
        UNROLLED for (int j = 0; j < to; j++) half[j][i] = combination(matrix, way, j, from, line);
    }
    UNROLLED for (int j = 0; j < to; j++)
        UNROLLED for (int i = 0; i < to; i++) {
            float *place = out.at + i * out.row + j * out.column;
            vec value = combination(matrix, way, i, from, half[j]);
            if (into == ADD) value += VEC(place);
            VEC(place) = value;
        }
}

/* One of `rows` rows (3, 3, width) becomes a row of each plane (filters², rows, width). */
INLINE void filter_row(const Scheme *scheme, const Winograd *plan, const float *weights, int width,
                       float *filters) {
    ptrdiff_t plane = (ptrdiff_t)plan->inputs * plan->maps;
    for (int c = 0; c < width; c += LANES)
        transform(scheme->filter, AS_IS, 3, scheme->filters,
                  (Square){(float *)weights + c, 3 * width, width},
                  (Square){filters + c, scheme->filters * plane, plane}, REPLACE);
}

void winograd_forward_filters(const Winograd *plan, const float *weights, float *filters, int share,
                              int shares) {
    int inputs = plan->inputs, maps = plan->maps, stop = share_start(inputs, share + 1, shares);
    float *row = floats(9 * maps);
    for (int input = share_start(inputs, share, shares); input < stop; input++) {
        for (int map = 0; map < maps; map++)
            for (int tap = 0; tap < 9; tap++)
                row[tap * maps + map] = weights[((size_t)map * 9 + tap) * inputs + input];
        WITH_SCHEME(filter_row, plan, row, maps, filters + (size_t)input * maps);
    }
    free(row);
}

void winograd_backward_filters(const Winograd *plan, const float *weights, float *filters,
                               int share, int shares) {
    size_t inputs = plan->inputs, stop = share_start(plan->maps, share + 1, shares);
    for (size_t map = share_start(plan->maps, share, shares); map < stop; map++)
        WITH_SCHEME(filter_row, plan, weights + map * 9 * inputs, inputs, filters + map * inputs);
}

INLINE void add_weight_row(const Scheme *scheme, const Winograd *plan, const float *d_filters,
                           float *d_weights) {
    ptrdiff_t inputs = plan->inputs, plane = inputs * plan->maps;
    for (int c = 0; c < inputs; c += LANES)
        transform(scheme->filter, TRANSPOSED, scheme->filters, 3,
                  (Square){(float *)d_filters + c, scheme->filters * plane, plane},
                  (Square){d_weights + c, 3 * inputs, inputs}, ADD);
}

void winograd_weight_gradient(const Winograd *plan, const float *d_filters, float *d_weights,
                              int share, int shares) {
    size_t inputs = plan->inputs, size = inputs * plan->maps * plan->filter_planes;
    size_t stop = share_start(plan->maps, share + 1, shares);
    for (size_t map = share_start(plan->maps, share, shares); map < stop; map++) {
        float *row = memset(d_weights + map * 9 * inputs, 0, 9 * inputs * sizeof(float));
        for (int part = 0; part < shares; part++)
            WITH_SCHEME(add_weight_row, plan, d_filters + part * size + map * inputs, row);
    }
}

typedef enum { INPUT, OUTPUT } End;
typedef enum { SPREAD, GATHER } Direction;

INLINE void each_tile(const Scheme *scheme, const Winograd *plan, const End end,
                      const Direction direction, const float *maps, const float *planes,
                      int image) {
    const float(*matrix)[MOST] = end == INPUT ? scheme->input : scheme->output;
    const int size = end == INPUT ? scheme->planes : scheme->outputs;
    const int step = end == INPUT ? scheme->outputs * scheme->stride : scheme->outputs;
    ptrdiff_t width = end == INPUT ? plan->inputs : plan->maps, tiles = plan->tiles;
    ptrdiff_t row = width * (end == INPUT ? plan->input_side : plan->output_side);
    ptrdiff_t plane = end == INPUT ? plan->input_plane : plan->output_plane;
    planes += image * tiles * tiles * width;
    for (int y = 0; y < tiles; y++)
        for (int x = 0; x < tiles; x++, planes += width)
            for (int c = 0; c < width; c += LANES) {
                Square tile = {(float *)maps + step * (y * row + x * width) + c, row, width};
                Square spread = {(float *)planes + c, scheme->planes * plane, plane};
                if (direction == SPREAD)
                    transform(matrix, AS_IS, size, scheme->planes, tile, spread, REPLACE);
                else /* Input tiles overlap. */
                    transform(matrix, TRANSPOSED, scheme->planes, size, spread, tile,
                              end == INPUT ? ADD : REPLACE);
            }
}

void winograd_spread_input(const Winograd *plan, const float *x, float *planes, int image) {
    WITH_SCHEME(each_tile, plan, INPUT, SPREAD, x, planes, image);
}

void winograd_gather_output(const Winograd *plan, const float *planes, int image, float *y) {
    WITH_SCHEME(each_tile, plan, OUTPUT, GATHER, y, planes, image);
}

void winograd_spread_gradient(const Winograd *plan, const float *dy, float *planes, int image) {
    WITH_SCHEME(each_tile, plan, OUTPUT, SPREAD, dy, planes, image);
}

void winograd_gather_gradient(const Winograd *plan, const float *planes, int image, float *dx) {
    memset(dx, 0, sizeof(float) * plan->input_side * plan->input_side * plan->inputs);
    WITH_SCHEME(each_tile, plan, INPUT, GATHER, dx, planes, image);
}

static size_t filter_offset(const Winograd *plan, int plane) {
    const Scheme *scheme = plan->stride == 1 ? &STRIDE_1 : &STRIDE_2;
    int row = scheme->filter_of[plane / scheme->planes];
    int column = scheme->filter_of[plane % scheme->planes];
    return (size_t)(row * scheme->filters + column) * plan->inputs * plan->maps;
}

void winograd_multiply(const Winograd *plan, int images, const float *filters, const float *x,
                       float *y) {
    int rows = images * plan->tiles * plan->tiles, inputs = plan->inputs;
    for (int p = 0; p < plan->planes; p++, x += plan->input_plane, y += plan->output_plane)
        product(rows, plan->maps, inputs, (Strided){x, inputs, 1}, filters + filter_offset(plan, p),
                y, REPLACE);
}

void winograd_multiply_back(const Winograd *plan, int images, const float *filters, float *x,
                            const float *dy, float *d_filters) {
    int rows = images * plan->tiles * plan->tiles, inputs = plan->inputs, maps = plan->maps;
    for (int p = 0; p < plan->planes; p++, x += plan->input_plane, dy += plan->output_plane) {
        size_t offset = filter_offset(plan, p);
        product(maps, inputs, rows, (Strided){dy, 1, maps}, x, d_filters + offset, ADD);
        product(rows, inputs, maps, (Strided){dy, maps, 1}, filters + offset, x, REPLACE);
    }
}
