/* One image's primary capsules, from before their squash, to its class capsules, and back. */
#pragma once

#include "vector.h"

/* `layouts.py` declares the same layout. */
typedef struct {
    int classes, lower, lower_dimension, dimension;
    int attention, stop_gradient, sabour_squash;
    float agreement_divisor;
    Parameter weights, log_priors; /* Without log priors, their pointers are null. */
} Routing;

/* What lies between, with the names of `efficient_capsnet.py`. */
typedef struct {
    float *u, *u_hat, *u_hat_sum, *c, *s;
} Routed;

Routed new_routed(const Routing *);
void free_routed(Routed);

void route(const Routing *, const float *primary, Routed, float *v);
/* After `route` on the same image. Adds to the parameters' gradients, and spoils `routed`. */
void route_back(const Routing *, const float *primary, Routed routed, const float *d_v,
                float *d_primary);
