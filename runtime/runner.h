/* Runs sequences on the dispatcher, and hands out the KV pages that they hold. Any thread may call
 * it, each with its own sequence; their passes take turns. */
#pragma once

#include "dispatch/dispatcher.h"

typedef struct Runner Runner;

/* Starts as {0}. */
typedef struct Sequence {
    tandem_token *tokens; /* those whose keys and values are in the cache */
    size_t length, token_capacity;
    int32_t *pages;
    size_t page_count, page_capacity;
} Sequence;

tandem_status runner_open(const Plan *plan, const LoadHooks *hooks, bool traced, Runner **runner,
                          tandem_error *error);
void runner_close(Runner *runner);
DispatchStats runner_stats(Runner *runner);
tandem_status runner_write_trace(Runner *runner, char **json, tandem_error *error);
tandem_status runner_start_profile(Runner *runner, tandem_error *error);
tandem_status runner_take_profile(Runner *runner, DispatchProfile *profile, tandem_error *error);

/* As tandem_sequence_feed. */
tandem_status runner_feed(Runner *runner, Sequence *sequence, const tandem_token *tokens,
                          size_t count, float *logits, size_t logit_rows, tandem_error *error);
/* Returns the length reached. */
size_t runner_rewind(Runner *runner, Sequence *sequence, size_t length);
/* Frees the sequence's pages and memory, and leaves it empty. */
void runner_discard(Runner *runner, Sequence *sequence);

/* Takes a finished sequence, leaving it empty, and keeps it until its pages are needed. */
void runner_retain(Runner *runner, Sequence *sequence);
/* Starts an empty sequence as the longest prefix of `tokens` that the kept one shares. */
void runner_resume(Runner *runner, Sequence *sequence, const tandem_token *tokens, size_t count);
