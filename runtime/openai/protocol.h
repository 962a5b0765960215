/* What sets one kind of JSON request apart: how its body is read, and how a choice is written. */
#pragma once

#include "runtime/openai/reply.h"

typedef enum ChoicePart {
    CHOICE_WHOLE,   /* in a response */
    CHOICE_OPENING, /* in a stream: its first chunk */
    CHOICE_MORE,    /* what it has gained since its last chunk */
    CHOICE_NOTHING, /* for a keepalive */
} ChoicePart;

struct Protocol {
    const char *id_prefix, *response_object, *chunk_object;
    bool always_opens;          /* a stream has opening chunks even when they hold no text */
    size_t least_logprob_bytes; /* that a token and its log probability add to a response */

    /* Beneath sandbox_run(): checks the body, and fills in the query but for what follows. */
    void (*read)(Query *query);
    /* Outside it: sets a prompt's tokens and text. */
    tandem_status (*prepare_prompt)(const Query *query, QueryPrompt *prompt, tandem_error *error);

    /* Adds a token to the choice's lists. */
    void (*add_logprobs)(const Tokenizer *tokenizer, const ScoredToken *scored, Choice *choice);
    /* Each appends: the member that holds the choice's text, and the value of "logprobs". */
    void (*write_text)(const Choice *choice, ChoicePart part, Text *json);
    void (*write_logprobs)(const Choice *choice, Text *json);
};

extern const Protocol chat_completion_protocol;
extern const Protocol text_completion_protocol;
