#include "runtime/chat/prompt_length.h"

#include "base/arithmetic.h"

enum {
    /* A text of up to this size is quickly tokenized, and its exact count tells a client more. */
    ALWAYS_COUNTED_BYTES = 1 << 20,
};

static tandem_status check(const char *qualifier, size_t count, int32_t context,
                           tandem_error *error) {
    if (count > (size_t)context) {
        return FAIL(error, TANDEM_ERROR_CONTEXT,
                    "this model's maximum context length is %d tokens, and the prompt has %s%zu; "
                    "shorten it or raise \"context\"",
                    context, qualifier, count);
    }
    return TANDEM_OK;
}

tandem_status prompt_check_bytes(const Tokenizer *tokenizer, size_t bytes, int32_t context,
                                 tandem_error *error) {
    if (bytes <= ALWAYS_COUNTED_BYTES) {
        return TANDEM_OK;
    }
    size_t longest = 1;
    for (tandem_token token = 0; token < tokenizer_size(tokenizer); token++) {
        longest = MAX(longest, tokenizer_piece(tokenizer, token).length);
    }
    return check("at least ", (bytes + longest - 1) / longest, context, error);
}

tandem_status prompt_check_tokens(size_t count, int32_t context, tandem_error *error) {
    return check("", count, context, error);
}
