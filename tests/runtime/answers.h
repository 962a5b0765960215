/* Greedy requests on the small model, and their comparison with what it says alone. */
#pragma once

#include "tests/support/small_model.h"

enum {
    MAX_TOKENS = 2048,
};

typedef struct Asked {
    tandem_token tokens[MAX_TOKENS]; /* the prompt, then the answer */
    float logprobs[MAX_TOKENS];
    size_t prompt_count, count;
    tandem_request_id id;
    tandem_event done;
    /* Places in the order of all events; 0 until then. */
    int first_token_at, done_at;
    int token_events_at[MAX_TOKENS];
} Asked;

/* On the CPU, unless the JSON says otherwise. */
tandem_engine *open_small(const char *json);
/* Extends the prompt by tokens that depend on the seed alone. */
void add_prompt(Asked *asked, uint64_t seed, size_t count);
tandem_request greedy_request(tandem_engine *engine, Asked *asked, int max_tokens);
void ask(tandem_engine *engine, Asked *asked, int max_tokens);
/* Between these the engine's thread stands still, so that it meets all the requests at once. */
void stop_the_clock(tandem_engine *engine);
void start_the_clock(void);

/* Takes one queued event, whichever request's it is. */
void take_event(tandem_engine *engine);
void await_answer(tandem_engine *engine, const Asked *asked);
/* A number from the engine's stats, in `group` unless that is NULL. */
int counter(tandem_engine *engine, const char *group, const char *name);

/* Feeds the same tokens alone, to a sequence of a new engine. Each must have had the same log
 * probability, and have been the likeliest, within the tolerance. */
void expect_as_alone(const Asked *asked, size_t count, double tolerance);
