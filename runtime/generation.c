#include "runtime/generation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/clock.h"
#include "runtime/sampling/logprobs.h"

static tandem_status check_prompt(const BatchLimits *limits, const TokenList *prompt,
                                  tandem_error *error) {
    if (prompt->count == 0) {
        return FAIL(error, TANDEM_ERROR_ARGUMENT, "the prompt is empty");
    }
    if (prompt->count > (size_t)limits->context) {
        return FAIL(error, TANDEM_ERROR_CONTEXT,
                    "the prompt has %zu tokens, and the maximum context length is %d; shorten it "
                    "or raise \"context\"",
                    prompt->count, limits->context);
    }
    return batch_check_tokens(prompt->items, (int)prompt->count, limits, error);
}

static tandem_status copy_biases(const tandem_request *request, const BatchLimits *limits,
                                 Sampling *sampling, tandem_error *error) {
    for (size_t i = 0; i < request->bias_count; i++) {
        const tandem_bias *bias = &request->biases[i];
        if (bias->token < 0 || bias->token >= limits->vocabulary_size) {
            return FAIL(error, TANDEM_ERROR_ARGUMENT,
                        "biases[%zu]: token id %d is not in the vocabulary of %d", i, bias->token,
                        limits->vocabulary_size);
        }
        if (isnan(bias->bias)) {
            return FAIL(error, TANDEM_ERROR_ARGUMENT, "biases[%zu]: the bias is not a number", i);
        }
    }
    if (request->bias_count > 0) {
        size_t size = request->bias_count * sizeof(tandem_bias);
        sampling->biases = malloc(size);
        if (!sampling->biases) {
            return FAIL_MEMORY(error);
        }
        memcpy(sampling->biases, request->biases, size);
        sampling->bias_count = request->bias_count;
    }
    return TANDEM_OK;
}

static tandem_status read_sampling(const tandem_request *request, const BatchLimits *limits,
                                   Generation *generation, tandem_error *error) {
    Sampling *sampling = &generation->sampling;
    *sampling = (Sampling){request->temperature,
                           request->top_k,
                           request->top_p,
                           request->min_p,
                           request->repeat_penalty,
                           request->repeat_window,
                           request->presence_penalty,
                           request->frequency_penalty,
                           request->seed};
    TRY(sampling_check(sampling, error));
    TRY(sampling_fix_seed(sampling, error));
    if (request->top_logprobs < 0 || request->top_logprobs > TANDEM_MAX_TOP_LOGPROBS) {
        return FAIL(error, TANDEM_ERROR_ARGUMENT, "top_logprobs: %d is outside [0, %d]",
                    request->top_logprobs, TANDEM_MAX_TOP_LOGPROBS);
    }
    if (request->top_logprobs > 0 && !request->logprobs) {
        return FAIL(error, TANDEM_ERROR_ARGUMENT, "top_logprobs: it needs logprobs to be true");
    }
    if (request->logprobs) {
        generation->logprob_count = 1 + (size_t)MIN(request->top_logprobs, limits->vocabulary_size);
    }
    return copy_biases(request, limits, sampling, error);
}

static tandem_status prepare(const Generator *generator, const tandem_request *request,
                             Generation *generation, tandem_error *error) {
    const BatchLimits *limits = &generator->limits;
    const TokenList *tokens = &generation->tokens;
    TRY(check_prompt(limits, tokens, error));
    TRY(read_sampling(request, limits, generation, error));
    TRY(answer_text_create(request->stops, request->stop_count, &generation->answer, error));

    generation->user = request->user;
    generation->on_event = request->on_event;
    generation->ignores_end = request->ignore_end;
    generation->prompt_count = tokens->count;
    /* The answer's last token is never fed, so it needs no place in the context. */
    generation->last_count = (size_t)limits->context + 1;
    if (request->max_tokens >= 0) {
        generation->last_count =
            MIN(generation->last_count, tokens->count + (size_t)request->max_tokens);
    }
    if (generation->last_count == tokens->count) {
        generation_end(generation, TANDEM_FINISH_LENGTH);
    }
    generation->strip_leading_space = (request->messages || request->opens_turn) &&
                                      tokenizer_adds_leading_space(generator->tokenizer);
    generation->submit_time = clock_seconds();
    return TANDEM_OK;
}

tandem_status generation_create(const Generator *generator, const tandem_request *request,
                                TokenList prompt, Generation **generation, tandem_error *error) {
    *generation = calloc(1, sizeof **generation);
    if (!*generation) {
        free(prompt.items);
        return FAIL_MEMORY(error);
    }
    (*generation)->tokens = prompt;
    tandem_status status = prepare(generator, request, *generation, error);
    if (status != TANDEM_OK) {
        generation_free(*generation);
        *generation = NULL;
    }
    return status;
}

void generation_free(Generation *generation) {
    answer_text_free(generation->answer);
    text_free(&generation->shown);
    free(generation->sampling.biases);
    free(generation->tokens.items);
    free(generation);
}

/* The first reason stands, unless the later one is a failure. */
void generation_end(Generation *generation, tandem_finish finish) {
    if (!generation->ended || finish == TANDEM_FINISH_ERROR) {
        generation->finish = finish;
    }
    generation->ended = true;
}

void generation_fail(Generation *generation, const tandem_error *failure) {
    generation->failure = *failure;
    generation_end(generation, TANDEM_FINISH_ERROR);
}

static void end_without_memory(Generation *generation) {
    (void)FAIL_MEMORY(&generation->failure);
    generation_end(generation, TANDEM_FINISH_ERROR);
}

/* Sends and clears `shown`, unless there is nothing to say. */
static void send_text(Generation *generation, size_t logprob_count) {
    Text *shown = &generation->shown;
    tandem_event event = {
        .kind = TANDEM_EVENT_TEXT,
        .request = generation->outlet->id,
        .user = generation->user,
        .text = shown->length > 0 ? shown->data : "",
        .length = shown->length,
        .logprobs = logprob_count > 0 ? generation->logprobs : NULL,
        .logprob_count = logprob_count,
    };
    shown->length = 0;
    if (shown->failed) {
        end_without_memory(generation);
    } else if (event.length > 0 || logprob_count > 0) {
        if (generation->on_event) {
            generation->on_event(&event);
        } else if (!outlet_send(generation->outlet, event)) {
            end_without_memory(generation);
        }
    }
}

void generation_choose(const Generator *generator, Generation *generation, const float *logits) {
    generation->chosen =
        sampler_pick(generator->sampler, &generation->sampling, logits, generation->tokens.items,
                     generation->tokens.count, generation->prompt_count);
    if (generation->logprob_count > 0) {
        logprobs_find(logits, (size_t)generator->limits.vocabulary_size, generation->chosen,
                      generation->logprobs, generation->logprob_count);
    }
}

static Slice visible_piece(const Generator *generator, Generation *generation, tandem_token token) {
    Slice piece = tokenizer_piece(generator->tokenizer, token);
    if (tokenizer_is_control(generator->tokenizer, token)) {
        piece.length = 0;
    }
    if (generation->strip_leading_space && piece.length > 0) {
        generation->strip_leading_space = false;
        piece = *piece.data == ' ' ? (Slice){piece.data + 1, piece.length - 1} : piece;
    }
    return piece;
}

void generation_advance(const Generator *generator, Generation *generation) {
    TokenList *tokens = &generation->tokens;
    tandem_token token = generation->chosen;
    if (!ARRAY_RESERVE(tokens->items, tokens->capacity, tokens->count + 1)) {
        end_without_memory(generation);
        return;
    }
    if (tokens->count == generation->prompt_count) {
        generation->first_token_time = clock_seconds();
    }
    tokens->items[tokens->count++] = token;
    if (tokenizer_is_end(generator->tokenizer, token) && !generation->ignores_end) {
        generation_end(generation, TANDEM_FINISH_STOP);
        return;
    }
    if (answer_text_push(generation->answer, visible_piece(generator, generation, token),
                         &generation->shown)) {
        generation_end(generation, TANDEM_FINISH_STOP);
    }
    if (tokens->count == generation->last_count) {
        generation_end(generation, TANDEM_FINISH_LENGTH);
    }
    send_text(generation, generation->logprob_count);
}

void generation_conclude(Generation *generation) {
    answer_text_flush(generation->answer, &generation->shown);
    send_text(generation, 0);
    double now = clock_seconds();
    double start = generation->start_time > 0 ? generation->start_time : now;
    double first_token = generation->first_token_time > 0 ? generation->first_token_time : now;
    tandem_event event = {
        .kind = TANDEM_EVENT_DONE,
        .request = generation->outlet->id,
        .user = generation->user,
        .text = generation->failure.message,
        .length = strlen(generation->failure.message),
        .finish = generation->finish,
        .status = generation->failure.status,
        .prompt_tokens = (int32_t)generation->prompt_count,
        .cached_tokens = (int32_t)generation->cached_count,
        .answer_tokens = (int32_t)(generation->tokens.count - generation->prompt_count),
        .prompt_seconds = first_token - start,
        .answer_seconds = now - first_token,
        .queue_seconds = start - generation->submit_time,
    };
    if (generation->on_event) {
        generation->on_event(&event);
    } else {
        outlet_finish(generation->outlet, event);
    }
}
