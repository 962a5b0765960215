/* The JSON around the choices, which chat and text completions share. */
#pragma once

#include "runtime/openai/protocol.h"

/* Gives the reply its id and its time. */
tandem_status envelope_write_head(Reply *reply, tandem_error *error);
/* Each appends a body. */
void envelope_write_chunk(const Reply *reply, const Choice *choice, ChoicePart part, Text *json);
/* The one with the usage: the whole response, or a stream's chunk without choices. */
void envelope_write_summary(const Reply *reply, Text *json);
