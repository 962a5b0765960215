#include "tools/runmodel/serve/guards.h"

#include <ctype.h>
#include <nettle/memops.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/runmodel/serve/listener.h"

/* Digests have one length, so comparing them does not even tell how long a key is. */
static KeyDigest digest_of(const char *key, size_t length) {
    struct sha256_ctx context;
    KeyDigest digest;
    sha256_init(&context);
    sha256_update(&context, length, (const uint8_t *)key);
    sha256_digest(&context, sizeof digest.bytes, digest.bytes);
    return digest;
}

static Exit add_key(Guards *guards, const char *source, const char *key, size_t length) {
    if (length == 0) {
        return MISUSED("%s: the key is empty; give one, or unset it", source);
    }
    for (size_t i = 0; i < length; i++) {
        if (!isgraph((unsigned char)key[i])) {
            return MISUSED("%s: a key must be printable ASCII, with no spaces", source);
        }
    }
    KeyDigest *keys = realloc(guards->keys, (guards->key_count + 1) * sizeof *keys);
    if (!keys) {
        return FAILED("out of memory");
    }
    guards->keys = keys;
    keys[guards->key_count++] = digest_of(key, length);
    return EXIT_OK;
}

static Exit add_key_file(Guards *guards, const char *path) {
    char *text = NULL;
    size_t length = 0;
    CHECK(read_input(path, &text, &length));
    size_t before = guards->key_count;
    Exit status = strlen(text) == length ? EXIT_OK : FAILED("%s: not a text file", path);
    char *rest = text;
    for (const char *line; status == EXIT_OK && (line = strsep(&rest, "\r\n"));) {
        line += strspn(line, " \t");
        size_t end = strlen(line);
        while (end > 0 && isblank((unsigned char)line[end - 1])) {
            end--;
        }
        if (end > 0 && *line != '#') {
            status = add_key(guards, path, line, end);
        }
    }
    free(text);
    if (status == EXIT_OK && guards->key_count == before) {
        return FAILED("%s: it holds no key; put one on each line", path);
    }
    return status;
}

static Exit check_spellings(const ServeArguments *settings) {
    for (size_t i = 0; i < settings->origins.count; i++) {
        const char *origin = settings->origins.items[i];
        const char *mark = strstr(origin, "://");
        if (strcmp(origin, "*") != 0 && (!mark || !mark[3] || strpbrk(mark + 3, "/*, "))) {
            return MISUSED("--allow-origin: \"%s\" should be * or one origin with no path, such as "
                           "http://localhost:3000",
                           origin);
        }
    }
    for (size_t i = 0; i < settings->hosts.count; i++) {
        const char *host = settings->hosts.items[i];
        bool loopback;
        if (strcmp(host, "*") != 0 && strpbrk(host, ":/*, ") && !is_address(host, &loopback)) {
            return MISUSED("--allow-host: \"%s\" should be * or one name with no port, such as "
                           "chat.example.com",
                           host);
        }
    }
    return EXIT_OK;
}

Exit guards_init(Guards *guards, const ServeArguments *settings, bool loopback) {
    *guards = (Guards){.settings = settings, .loopback = loopback};
    CHECK(check_spellings(settings));
    for (size_t i = 0; i < settings->keys.count; i++) {
        const char *key = settings->keys.items[i];
        CHECK(add_key(guards, "--api-key", key, strlen(key)));
    }
    for (size_t i = 0; i < settings->key_files.count; i++) {
        CHECK(add_key_file(guards, settings->key_files.items[i]));
    }
    const char *key = getenv(KEY_VARIABLE);
    return key ? add_key(guards, KEY_VARIABLE, key, strlen(key)) : EXIT_OK;
}

void guards_free(Guards *guards) {
    free(guards->keys);
    *guards = (Guards){0};
}

static bool is_key(const Guards *guards, const char *text) {
    KeyDigest digest = digest_of(text, strlen(text));
    int found = 0;
    for (size_t i = 0; i < guards->key_count; i++) {
        found |= memeql_sec(digest.bytes, guards->keys[i].bytes, sizeof digest.bytes);
    }
    return found;
}

bool guards_allow_key(const Guards *guards, const char *authorization, const char *x_api_key) {
    static const char scheme[] = "Bearer ";
    if (guards->key_count == 0 || (x_api_key && is_key(guards, x_api_key))) {
        return true;
    }
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0) {
        return false;
    }
    const char *key = authorization + strlen(scheme);
    return is_key(guards, key + strspn(key, " "));
}

static bool is_listed(const Texts *list, const char *text) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcasecmp(list->items[i], text) == 0) {
            return true;
        }
    }
    return false;
}

/* Whether `host`, as "name", "name:port" or "[address]:port", is known to mean this server. A page
 * can point any name of its own at this machine, so a name counts only if the user gave it. */
static bool is_own_host(const Guards *guards, const char *host) {
    bool bracketed = *host == '[';
    size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    const char *port = host + bracketed + length;
    port += bracketed && *port == ']';
    char name[256];
    if (length >= sizeof name ||
        (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))) {
        return false;
    }
    snprintf(name, sizeof name, "%.*s", (int)length, host + bracketed);
    bool loopback;
    if (is_address(name, &loopback) && (loopback || !guards->loopback)) {
        return true;
    }
    return strcasecmp(name, "localhost") == 0 || strcasecmp(name, guards->settings->host) == 0 ||
           is_listed(&guards->settings->hosts, name);
}

bool guards_allow_host(const Guards *guards, const char *host) {
    const Texts *allowed = &guards->settings->hosts;
    bool checked = guards->loopback || allowed->count > 0;
    return !host || !checked || is_listed(allowed, "*") || is_own_host(guards, host);
}

bool guards_allow_origin(const Guards *guards, const char *origin, const char *host) {
    static const char scheme[] = "http://";
    const Texts *allowed = &guards->settings->origins;
    if (!origin || is_listed(allowed, "*") || is_listed(allowed, origin)) {
        return true;
    }
    return host && is_own_host(guards, host) && strncmp(origin, scheme, strlen(scheme)) == 0 &&
           strcasecmp(origin + strlen(scheme), host) == 0;
}
