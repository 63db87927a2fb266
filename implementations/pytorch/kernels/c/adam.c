#include "adam.h"

#include <math.h>

void adam_update(AdamStep step, Trained tensor, size_t start, size_t count, const float *gradient) {
    float *restrict values = tensor.values + start;
    float *restrict first = tensor.first + start, *restrict second = tensor.second + start;
    for (size_t i = 0; i < count; i++) {
        first[i] += (gradient[i] - first[i]) * step.first_share;
        second[i] += (gradient[i] * gradient[i] - second[i]) * step.second_share;
        values[i] -= step.rate * first[i] / (sqrtf(second[i]) + step.epsilon);
    }
}

void adam_update_all(AdamStep step, const Update *updates, int count, int shares) {
    FOR_EACH_SHARE(share, shares)
        for (const Update *update = updates; update < updates + count; update++) {
            int start = share_start(update->size, share, shares);
            int stop = share_start(update->size, share + 1, shares);
            adam_update(step, update->tensor, start, stop - start, update->gradient + start);
        }
}
