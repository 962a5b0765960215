/* Refusing a prompt that is longer than the context, in the words that clients look for. */
#pragma once

#include "models/tokenizer/tokenizer.h"

/* For a text that is yet to be tokenized: spares that work if it is far too long. */
tandem_status prompt_check_bytes(const Tokenizer *tokenizer, size_t bytes, int32_t context,
                                 tandem_error *error);
tandem_status prompt_check_tokens(size_t count, int32_t context, tandem_error *error);
