/* The model's own probabilities of some tokens. */
#pragma once

#include "tandem.h"

/* Fills `count` entries: the chosen token, and then the likeliest, the lower id first on a tie.
 * There are at least that many logits, less one, and all are finite. */
void logprobs_find(const float *logits, size_t size, tandem_token chosen, tandem_logprob *entries,
                   size_t count);
