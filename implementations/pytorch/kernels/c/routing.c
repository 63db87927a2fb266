#include "routing.h"

#include <math.h>

INLINE float lane_sum(vec x) {
    typedef float quad __attribute__((vector_size(16)));
    union {
        vec whole;
        quad parts[LANES / 4];
    } split = {x};
    quad sum = split.parts[0];
    UNROLLED for (int i = 1; i < LANES / 4; i++) sum += split.parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE float dot(const float *a, const float *b, int n) {
    vec sum = {0};
    for (int e = 0; e < n; e += LANES) sum += VEC(a + e) * VEC(b + e);
    return lane_sum(sum);
}

/* A squash multiplies s by `factor`. `slope` is that factor's derivative by ‖s‖, over ‖s‖. */
typedef struct {
    double factor, slope;
} Squash;

/* In doubles, in which no float's square overflows. */
static Squash squash_of(const Routing *routing, const float *s, int n) {
    double squared = 0;
    for (int e = 0; e < n; e++) squared += (double)s[e] * s[e];
    double length = sqrt(squared), squashed, derivative, divisor;
    if (routing->sabour_squash) {
        squashed = squared / (1 + squared);
        derivative = 2 * length / ((1 + squared) * (1 + squared));
        divisor = length + 1e-7;
    } else {
        squashed = -expm1(-length);
        derivative = 1 - squashed;
        divisor = length + 1e-20;
    }
    double factor = squashed / divisor;
    return (Squash){factor, length == 0 ? 0 : (derivative - factor) / (divisor * length)};
}

static void squash(const Routing *routing, const float *s, int capsules, int n, float *v) {
    for (int capsule = 0; capsule < capsules; capsule++, s += n, v += n) {
        double factor = squash_of(routing, s, n).factor;
        for (int e = 0; e < n; e++) v[e] = factor * s[e];
    }
}

/* `d_s` may be `s` or `d_v`. */
static void squash_back(const Routing *routing, const float *s, int capsules, int n,
                        const float *d_v, float *d_s) {
    for (int capsule = 0; capsule < capsules; capsule++, s += n, d_v += n, d_s += n) {
        Squash squash = squash_of(routing, s, n);
        double along = 0;
        for (int e = 0; e < n; e++) along += (double)s[e] * d_v[e];
        for (int e = 0; e < n; e++) d_s[e] = squash.factor * d_v[e] + squash.slope * along * s[e];
    }
}

Routed new_routed(const Routing *routing) {
    size_t pairs = (size_t)routing->classes * routing->lower, n = routing->dimension;
    return (Routed){floats((size_t)routing->lower * routing->lower_dimension), floats(pairs * n),
                    floats(routing->classes * n), floats(pairs), floats(routing->classes * n)};
}

void free_routed(Routed r) { free(r.u), free(r.u_hat), free(r.u_hat_sum), free(r.c), free(r.s); }

static void couple(const Routing *routing, Routed r) {
    int classes = routing->classes, lower = routing->lower, n = routing->dimension;
    for (int i = 0; i < lower; i++) {
        float most = -INFINITY, sum = 0;
        for (int j = 0; j < classes; j++) {
            float agreement = dot(r.u_hat + (j * lower + i) * n, r.u_hat_sum + j * n, n);
            float a = r.c[j * lower + i] =
                routing->attention ? agreement / routing->agreement_divisor : 0;
            if (a > most) most = a;
        }
        for (int j = 0; j < classes; j++)
            sum += r.c[j * lower + i] = expf(r.c[j * lower + i] - most);
        for (int j = 0; j < classes; j++) r.c[j * lower + i] /= sum;
    }
}

INLINE float weight_of(const Routing *routing, Routed r, int pair) {
    return r.c[pair] + (routing->log_priors.values ? routing->log_priors.values[pair] : 0);
}

void route(const Routing *shared, const float *primary, Routed r, float *v) {
    const Routing routing = *shared;
    int classes = routing.classes, lower = routing.lower;
    int m = routing.lower_dimension, n = routing.dimension;
    squash(&routing, primary, lower, m, r.u);
    for (int j = 0; j < classes; j++)
        for (int e = 0; e < n; e += LANES) {
            vec sum = {0};
            for (int i = 0, pair = j * lower; i < lower; i++, pair++) {
                const float *weights = routing.weights.values + (size_t)pair * m * n + e;
                vec prediction = {0};
                for (int d = 0; d < m; d++) prediction += r.u[i * m + d] * VEC(weights + d * n);
                VEC(r.u_hat + pair * n + e) = prediction; /* eq. 5 */
                sum += prediction;
            }
            VEC(r.u_hat_sum + j * n + e) = sum;
        }
    couple(&routing, r); /* eq. 6 */
    for (int j = 0; j < classes; j++)
        for (int e = 0; e < n; e += LANES) {
            vec sum = {0};
            for (int pair = j * lower; pair < (j + 1) * lower; pair++)
                sum += weight_of(&routing, r, pair) * VEC(r.u_hat + pair * n + e);
            VEC(r.s + j * n + e) = sum; /* eq. 4 */
        }
    squash(&routing, r.s, classes, n, v);
}

/* From the gradient at the coupling to that at the unscaled agreement, in place. */
static void couple_back(const Routing *routing, Routed r, float *d) {
    int pairs = routing->classes * routing->lower, lower = routing->lower;
    if (!routing->attention || routing->stop_gradient) {
        memset(d, 0, pairs * sizeof(float));
        return;
    }
    for (int i = 0; i < lower; i++) {
        float mean = 0;
        for (int pair = i; pair < pairs; pair += lower) mean += r.c[pair] * d[pair];
        for (int pair = i; pair < pairs; pair += lower)
            d[pair] = r.c[pair] * (d[pair] - mean) / routing->agreement_divisor;
    }
}

void route_back(const Routing *shared, const float *primary, Routed r, const float *d_v,
                float *d_primary) {
    const Routing routing = *shared;
    int classes = routing.classes, lower = routing.lower;
    int m = routing.lower_dimension, n = routing.dimension;
    float *d_s = r.s, *d_a = floats((size_t)classes * lower),
          *d_u = zeros((size_t)lower * m, sizeof(vec));
    squash_back(&routing, r.s, classes, n, d_v, d_s);
    for (int j = 0; j < classes; j++)
        for (int pair = j * lower; pair < (j + 1) * lower; pair++) {
            d_a[pair] = dot(d_s + j * n, r.u_hat + pair * n, n);
            if (routing.log_priors.values) routing.log_priors.gradient[pair] += d_a[pair];
        }
    couple_back(&routing, r, d_a);
    for (int j = 0; j < classes; j++)
        for (int e = 0; e < n; e += LANES) {
            vec d_sum = {0};
            for (int pair = j * lower; pair < (j + 1) * lower; pair++)
                d_sum += d_a[pair] * VEC(r.u_hat + pair * n + e);
            for (int i = 0, pair = j * lower; i < lower; i++, pair++) {
                vec d_u_hat = weight_of(&routing, r, pair) * VEC(d_s + j * n + e) +
                              d_a[pair] * VEC(r.u_hat_sum + j * n + e) + d_sum;
                for (int d = 0; d < m; d++) {
                    size_t at = ((size_t)pair * m + d) * n + e;
                    VEC(routing.weights.gradient + at) += r.u[i * m + d] * d_u_hat;
                    VEC(d_u + (i * m + d) * LANES) += d_u_hat * VEC(routing.weights.values + at);
                }
            }
        }
    for (int at = 0; at < lower * m; at++) d_primary[at] = lane_sum(VEC(d_u + at * LANES));
    squash_back(&routing, primary, lower, m, d_primary, d_primary);
    free(d_a), free(d_u);
}
