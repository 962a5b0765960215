#include "runtime/sampling/logprobs.h"

#include <math.h>

#include "base/arithmetic.h"

static double log_of_total(const float *logits, size_t size) {
    float largest = logits[0];
    for (size_t i = 1; i < size; i++) {
        largest = MAX(largest, logits[i]);
    }
    double total = 0;
    for (size_t i = 0; i < size; i++) {
        total += expf(logits[i] - largest);
    }
    return largest + log(total);
}

static void list_likeliest(const float *logits, size_t size, tandem_logprob *top, size_t count) {
    for (size_t token = 0; token < size && count > 0; token++) {
        size_t place = MIN(token, count);
        for (; place > 0 && logits[token] > logits[top[place - 1].token]; place--) {
            if (place < count) {
                top[place] = top[place - 1];
            }
        }
        if (place < count) {
            top[place].token = (tandem_token)token;
        }
    }
}

void logprobs_find(const float *logits, size_t size, tandem_token chosen, tandem_logprob *entries,
                   size_t count) {
    entries[0].token = chosen;
    list_likeliest(logits, size, entries + 1, count - 1);
    double total = log_of_total(logits, size);
    for (size_t i = 0; i < count; i++) {
        entries[i].logprob = (float)(logits[entries[i].token] - total);
    }
}
