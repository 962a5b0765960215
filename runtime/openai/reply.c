#include "runtime/openai/reply.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "models/tokenizer/slices.h"
#include "runtime/engine.h"
#include "runtime/openai/envelope.h"
#include "runtime/openai/json_text.h"

static bool choice_failed(const Choice *choice) {
    bool failed = choice->text.failed;
    for (size_t i = 0; i < CHOICE_LISTS; i++) {
        failed |= choice->lists[i].failed;
    }
    return failed;
}

/* ---- Its size ---- */

static tandem_status refuse_size(tandem_error *error) {
    return FAIL(error, TANDEM_ERROR_ARGUMENT,
                "stream: the response would be larger than the limit of %d MiB; set \"stream\" to "
                "true, or ask for fewer choices, tokens or log probabilities",
                REPLY_MAX_BYTES >> 20);
}

static size_t echoed_bytes(const Query *query) {
    size_t bytes = 0;
    for (size_t i = 0; query->echo && i < query->prompt_count; i++) {
        bytes += json_text_escaped_length(slice_of_text(&query->prompts[i].text));
    }
    return bytes * (size_t)query->choices_per_prompt;
}

/* An answer's length is known beforehand only if nothing can end it early. */
static uint64_t least_logprob_bytes(const Protocol *protocol, const Query *query) {
    const tandem_request *settings = &query->settings;
    if (!settings->logprobs || !settings->ignore_end || settings->stop_count > 0) {
        return 0;
    }
    uint64_t tokens = 0;
    for (size_t i = 0; i < query->prompt_count; i++) {
        uint64_t room = (uint64_t)query->engine->info.context + 1 - query->prompts[i].tokens.count;
        tokens += settings->max_tokens < 0 ? room : MIN(room, (uint64_t)settings->max_tokens);
    }
    return tokens * (uint64_t)query->choices_per_prompt * (uint64_t)(1 + settings->top_logprobs) *
           protocol->least_logprob_bytes;
}

static tandem_status check_size(const Protocol *protocol, const Query *query, size_t echoed,
                                tandem_error *error) {
    /* A stream too holds all of its echoes, until it opens. */
    if (echoed > REPLY_MAX_BYTES) {
        return FAIL(error, TANDEM_ERROR_ARGUMENT,
                    "echo: the prompts of all the choices are larger than the limit of %d MiB; "
                    "leave the field out, or ask for fewer choices",
                    REPLY_MAX_BYTES >> 20);
    }
    if (!query->streams && echoed + least_logprob_bytes(protocol, query) > REPLY_MAX_BYTES) {
        return refuse_size(error);
    }
    return TANDEM_OK;
}

static size_t list_bytes(const Choice *choice) {
    size_t bytes = 0;
    for (size_t i = 0; i < CHOICE_LISTS; i++) {
        bytes += choice->lists[i].length;
    }
    return bytes;
}

/* ---- Its life ---- */

static void reply_free(Reply *reply) {
    for (Choice *choice = reply->choices; choice < reply->choices + reply->choice_count; choice++) {
        text_free(&choice->text);
        for (size_t i = 0; i < CHOICE_LISTS; i++) {
            text_free(&choice->lists[i]);
        }
        token_queue_free(&choice->tokens);
    }
    text_free(&reply->head);
    text_free(&reply->json);
    free(reply);
}

void reply_discard(Reply *reply) {
    if (reply->outlet) {
        outlet_free(reply->outlet);
    }
    reply_free(reply);
}

static tandem_status start_choices(Reply *reply, const Query *query, tandem_error *error) {
    for (size_t i = 0; i < reply->choice_count; i++) {
        Slice prompt = slice_of_text(&query->prompts[i / reply->choices_per_prompt].text);
        Choice *choice = &reply->choices[i];
        *choice =
            (Choice){.reply = reply, .index = i, .prompt_characters = count_characters(prompt)};
        choice->tokens.drops_space =
            query->opens_turn && tokenizer_adds_leading_space(query->engine->tokenizer);
        text_append(&choice->text, prompt.data, query->echo ? prompt.length : 0);
        if (choice_failed(choice)) {
            return FAIL_MEMORY(error);
        }
    }
    return TANDEM_OK;
}

tandem_status reply_create(const Protocol *protocol, const Query *query,
                           const tandem_json_request *request, Reply **reply, tandem_error *error) {
    size_t echoed = echoed_bytes(query);
    TRY(check_size(protocol, query, echoed, error));
    size_t count = query->prompt_count * (size_t)query->choices_per_prompt;
    Reply *created = calloc(1, sizeof *created + count * sizeof *created->choices);
    if (!created) {
        return FAIL_MEMORY(error);
    }
    created->engine = query->engine;
    created->protocol = protocol;
    created->streams = query->streams;
    created->include_usage = query->streams && query->include_usage;
    created->has_logprobs = query->settings.logprobs;
    created->choices_per_prompt = (size_t)query->choices_per_prompt;
    created->choice_count = count;
    created->held_bytes = echoed;
    created->outlet = outlet_new(&query->engine->events, request->user, request->on_event);
    tandem_status status =
        created->outlet ? start_choices(created, query, error) : FAIL_MEMORY(error);
    if (status == TANDEM_OK) {
        status = envelope_write_head(created, error);
    }
    if (status != TANDEM_OK) {
        reply_discard(created);
        return status;
    }
    *reply = created;
    return TANDEM_OK;
}

/* ---- Sending ---- */

static bool is_cut_short(const Reply *reply) {
    return reply->cancelled || reply->failure.status != TANDEM_OK;
}

/* Keeps the first failure, and stops the choices that are still running. */
static void fail(Reply *reply, tandem_status status, const char *message) {
    if (reply->failure.status == TANDEM_OK) {
        error_set(&reply->failure, status, "%s", message);
        tandem_cancel(reply->engine, reply->outlet->id);
    }
}

static void fail_without_memory(Reply *reply) {
    fail(reply, TANDEM_ERROR_MEMORY, "out of host memory");
}

/* Sends and clears `json`. Nothing follows a body that was lost. */
static void send_json(Reply *reply) {
    Text *json = &reply->json;
    tandem_event event = {.kind = TANDEM_EVENT_JSON, .text = json->data, .length = json->length};
    if (!is_cut_short(reply) && (json->failed || !outlet_send(reply->outlet, event))) {
        fail_without_memory(reply);
    }
    json->length = 0;
}

static void send_chunk(Choice *choice, ChoicePart part) {
    Reply *reply = choice->reply;
    envelope_write_chunk(reply, choice, part, &reply->json);
    send_json(reply);
    choice->text.length = 0;
    for (size_t i = 0; i < CHOICE_LISTS; i++) {
        choice->lists[i].length = 0;
    }
}

/* All choices open together and in order: the official client files them by arrival. */
static void open_stream(Reply *reply) {
    for (size_t i = 0; !reply->opened && i < reply->choice_count; i++) {
        if (reply->protocol->always_opens || reply->choices[i].text.length > 0) {
            send_chunk(&reply->choices[i], CHOICE_OPENING);
        }
    }
    reply->opened = true;
}

/* ---- Events ---- */

static bool add_text(Choice *choice, const tandem_event *event) {
    const Reply *reply = choice->reply;
    const Tokenizer *tokenizer = reply->engine->tokenizer;
    text_append(&choice->text, event->text, event->length);
    if (reply->has_logprobs && !token_queue_push(&choice->tokens, tokenizer, event)) {
        return false;
    }
    for (const ScoredToken *scored = NULL; (scored = token_queue_pop(&choice->tokens));) {
        reply->protocol->add_logprobs(tokenizer, scored, choice);
    }
    return !choice_failed(choice);
}

static void count_held(Reply *reply, size_t bytes) {
    reply->held_bytes += bytes;
    if (reply->held_bytes > REPLY_MAX_BYTES) {
        tandem_error error;
        tandem_status status = refuse_size(&error);
        fail(reply, status, error.message);
    }
}

static void take_text(Choice *choice, const tandem_event *event) {
    Reply *reply = choice->reply;
    if (reply->streams) {
        open_stream(reply);
    }
    size_t listed = list_bytes(choice);
    if (!add_text(choice, event)) {
        fail_without_memory(reply);
    } else if (!reply->streams) {
        Slice text = {event->text, event->length};
        count_held(reply, json_text_escaped_length(text) + list_bytes(choice) - listed);
    } else if (choice->text.length > 0 || choice->lists[0].length > 0) {
        send_chunk(choice, CHOICE_MORE);
    }
}

static void add_usage(const Choice *choice, const tandem_event *event) {
    Reply *reply = choice->reply;
    Usage *usage = &reply->usage;
    double start = event->queue_seconds;
    double first_token = start + event->prompt_seconds;
    bool is_first = reply->ended_count == 0;
    usage->first_start = is_first ? start : MIN(usage->first_start, start);
    usage->first_token = is_first ? first_token : MIN(usage->first_token, first_token);
    usage->last_end = MAX(usage->last_end, first_token + event->answer_seconds);
    usage->answer_tokens += event->answer_tokens;
    usage->first_tokens += event->answer_tokens > 0;
    /* A prompt's first choice reads it. What the others reuse of that is no saving to report. */
    if (choice->index % reply->choices_per_prompt == 0) {
        usage->prompt_tokens += event->prompt_tokens;
        usage->cached_tokens += event->cached_tokens;
        usage->last_prompt_read = MAX(usage->last_prompt_read, first_token);
    }
}

static tandem_finish overall_finish(const Reply *reply) {
    if (is_cut_short(reply)) {
        return reply->failure.status != TANDEM_OK ? TANDEM_FINISH_ERROR : TANDEM_FINISH_CANCELLED;
    }
    for (size_t i = 0; i < reply->choice_count; i++) {
        if (reply->choices[i].finish == TANDEM_FINISH_LENGTH) {
            return TANDEM_FINISH_LENGTH;
        }
    }
    return TANDEM_FINISH_STOP;
}

static void conclude(Reply *reply) {
    if (!is_cut_short(reply) && (!reply->streams || reply->include_usage)) {
        envelope_write_summary(reply, &reply->json);
        send_json(reply);
    }
    const Usage *usage = &reply->usage;
    tandem_event event = {
        .kind = TANDEM_EVENT_DONE,
        .text = reply->failure.message,
        .length = strlen(reply->failure.message),
        .finish = overall_finish(reply),
        .status = reply->failure.status,
        .prompt_tokens = (int32_t)MIN(usage->prompt_tokens, INT32_MAX),
        .cached_tokens = (int32_t)MIN(usage->cached_tokens, INT32_MAX),
        .answer_tokens = (int32_t)MIN(usage->answer_tokens, INT32_MAX),
        .prompt_seconds = usage_prompt_seconds(usage),
        .answer_seconds = usage_answer_seconds(usage),
        .queue_seconds = usage->first_start,
    };
    outlet_finish(reply->outlet, event);
    reply_free(reply);
}

static void take_end(Choice *choice, const tandem_event *event) {
    Reply *reply = choice->reply;
    add_usage(choice, event);
    if (event->finish == TANDEM_FINISH_ERROR) {
        fail(reply, event->status, event->text);
    }
    reply->cancelled |= event->finish == TANDEM_FINISH_CANCELLED;
    bool sends = reply->streams && !is_cut_short(reply);
    if (sends) {
        open_stream(reply);
    }
    choice->ended = true;
    choice->finish = event->finish;
    reply->ended_count++;
    if (sends) {
        send_chunk(choice, CHOICE_MORE);
    }
    if (reply->ended_count == reply->choice_count) {
        conclude(reply);
    }
}

void reply_take_event(const tandem_event *event) {
    Choice *choice = event->user;
    if (event->kind == TANDEM_EVENT_DONE) {
        take_end(choice, event);
    } else if (!is_cut_short(choice->reply)) {
        take_text(choice, event);
    }
}
