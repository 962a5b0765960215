/* What a JSON request asks for, in terms that belong to no protocol. */
#pragma once

#include "models/tokenizer/tokenizer.h"
#include "runtime/openai/fields.h"

enum {
    QUERY_MAX_VALUES = 2000000, /* in the body's JSON */
    QUERY_MAX_N = 128,
    QUERY_MAX_CHOICES = 256, /* over all prompts; an idle engine's queue takes this many */
    QUERY_MAX_STOPS = 64,
    QUERY_MAX_STOP_BYTES = 1024,
    QUERY_MAX_BIASES = 16384,
};

typedef struct QueryPrompt {
    Field field;      /* where the request gives it */
    TokenList tokens; /* owned */
    Text text;        /* owned; set only if the reply repeats the prompt or counts from its start */
} QueryPrompt;

/* It points into the sandbox that holds the body. */
typedef struct Query {
    tandem_engine *engine;
    Field body;
    tandem_request settings; /* of each choice, but for its prompt, seed and callback */
    QueryPrompt *prompts;
    size_t prompt_count;
    int32_t choices_per_prompt;
    bool streams, include_usage;
    bool echo;       /* each answer opens with its prompt */
    bool add_bos;    /* to a prompt given as text */
    bool opens_turn; /* the answer begins a text of its own, and does not continue the prompt's */
} Query;

/* The calls that take no `error` are for use beneath sandbox_run(). */

/* The fields that chat and text completions share. */
void query_read_shared(Query *query);
/* Makes room for `count` prompts, given by `field`. Call it after query_read_shared(). */
void query_reserve_prompts(Query *query, const Field *field, size_t count);
void query_free(Query *query);

/* Refuses the known fields that would change the answer in ways that Tandem cannot follow. */
void query_refuse_unsupported(const Query *query);
/* The same for those of chat completions alone. */
void query_refuse_unsupported_in_chat(const Query *query);
