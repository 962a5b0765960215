/* Who may call: API keys, Host names and browser origins. Unchanged once the server listens. */
#pragma once

#include <nettle/sha2.h>

#include "tools/runmodel/arguments.h"

#define KEY_VARIABLE "TANDEM_API_KEY"

typedef struct KeyDigest {
    uint8_t bytes[SHA256_DIGEST_SIZE];
} KeyDigest;

typedef struct Guards {
    const ServeArguments *settings;
    bool loopback;
    KeyDigest *keys;
    size_t key_count;
} Guards;

/* Call guards_free() even if this fails. */
Exit guards_init(Guards *guards, const ServeArguments *settings, bool loopback);
void guards_free(Guards *guards);

/* Each takes the values of request headers, or NULL for those that are absent. */
bool guards_allow_key(const Guards *guards, const char *authorization, const char *x_api_key);
bool guards_allow_host(const Guards *guards, const char *host);
bool guards_allow_origin(const Guards *guards, const char *origin, const char *host);
