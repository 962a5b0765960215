/* Turns the events of a request's generations into its response or its chunks, and one final event.
 * Once submitted, a reply belongs to the engine's thread, and frees itself after that event. */
#pragma once

#include "runtime/openai/query.h"
#include "runtime/openai/token_queue.h"
#include "runtime/outlet.h"

typedef struct Protocol Protocol;
typedef struct Reply Reply;

enum {
    CHOICE_LISTS = 4,
    REPLY_MAX_BYTES = 32 << 20, /* of text and log probabilities held at once, as JSON */
};

/* In a stream, `text` and `lists` hold only what has not been sent. */
typedef struct Choice {
    Reply *reply;
    size_t index;
    Text text;
    Text lists[CHOICE_LISTS]; /* log probabilities, as the items of the protocol's JSON lists */
    TokenQueue tokens;
    size_t prompt_characters;
    bool ended;
    tandem_finish finish;
} Choice;

typedef struct Usage {
    int64_t prompt_tokens, cached_tokens; /* each prompt counts once */
    int64_t answer_tokens;
    int64_t first_tokens; /* of those, the ones that came with reading a prompt */
    /* Seconds since the request was submitted. */
    double first_start, first_token, last_prompt_read, last_end;
} Usage;

struct Reply {
    tandem_engine *engine;
    const Protocol *protocol;
    Outlet *outlet;
    bool streams, include_usage, has_logprobs;
    Text head;         /* the members that all its bodies open with */
    Text json;         /* the body being written */
    size_t held_bytes; /* by the choices of a response, against REPLY_MAX_BYTES */

    bool opened, cancelled;
    tandem_error failure; /* the first */
    Usage usage;
    size_t choices_per_prompt, choice_count, ended_count;
    Choice choices[];
};

/* `request` says where events go. */
tandem_status reply_create(const Protocol *protocol, const Query *query,
                           const tandem_json_request *request, Reply **reply, tandem_error *error);
/* For one whose request was refused. */
void reply_discard(Reply *reply);
/* The callback of each generation, whose `user` is its choice. */
void reply_take_event(const tandem_event *event);

static inline double usage_prompt_seconds(const Usage *usage) {
    return usage->last_prompt_read - usage->first_start;
}

static inline double usage_answer_seconds(const Usage *usage) {
    return usage->last_end - usage->first_token;
}
