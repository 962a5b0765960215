/* Loops of 8-bit multiply-adds that touch no memory. */
#pragma once

#include <stdint.h>

typedef struct Int8Loop {
    const char *instructions;
    unsigned features; /* that it needs, as in tiers.h */
    int operations;    /* of one turn, counting a multiply and an add for each pair of bytes */
    void (*run)(int64_t turns);
} Int8Loop;

/* The widest that a tier with these features could use, or NULL if we have none for it. */
const Int8Loop *int8_loop_for(unsigned features);
