/* What the programs that play an embedding application share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tandem.h"

#define CHECK(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
/* Needs a `tandem_error error` in scope, for the call to use. */
#define CHECK_OK(call) ((call) == TANDEM_OK ? (void)0 : give_up(__FILE__, __LINE__, error.message))

_Noreturn void give_up(const char *file, int line, const char *what);

/* From the text of a placement file. */
tandem_status try_to_open(const char *json, const tandem_options *options, tandem_engine **engine,
                          tandem_error *error);
tandem_engine *open_engine(const char *json);

typedef struct Answer {
    char text[8192]; /* of every event but the last */
    int tokens;
} Answer;

/* Takes queued events up to the final one, and returns its status. */
tandem_status await_answer(tandem_engine *engine, Answer *answer, tandem_error *error);
/* Greedy, through the chat template. */
tandem_status ask(tandem_engine *engine, const char *question, int max_tokens, Answer *answer,
                  tandem_error *error);
tandem_status ask_in_json(tandem_engine *engine, const char *body, Answer *answer,
                          tandem_error *error);
