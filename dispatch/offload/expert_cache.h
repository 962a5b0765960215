/* Which of the CPU's experts one GPU keeps copies of. This is only the bookkeeping: it knows slots
 * by number, touches no device and no clock, and allocates nothing once it is made. */
#pragma once

#include "base/status.h"

typedef struct ExpertCache ExpertCache;

enum {
    NOT_CACHED = -1,
};

/* An expert fits only the slots of its layer's size class. */
typedef struct CacheLayout {
    int layer_count, expert_count;
    const int
        *layer_classes; /* [layer_count]; NOT_CACHED for a layer that this GPU does not serve */
    int slot_count;
    const int *slot_classes; /* [slot_count] */
} CacheLayout;

typedef struct ExpertId {
    int layer, expert;
} ExpertId;

typedef struct Admission {
    ExpertId id;
    int slot;
} Admission;

typedef struct Relocation {
    int from_slot, to_slot;
} Relocation;

/* Copies the layout. There may be no slots. */
tandem_status expert_cache_create(const CacheLayout *layout, ExpertCache **cache,
                                  tandem_error *error);
/* `cache` may be NULL. */
void expert_cache_free(ExpertCache *cache);

/* The slot that holds a complete copy of the expert, or NOT_CACHED. */
int expert_cache_slot(const ExpertCache *cache, ExpertId id);
/* Rises whenever expert_cache_slot changes its answer for one of the layer's experts. */
uint64_t expert_cache_version(const ExpertCache *cache, int layer);
/* Notes how many of a pass's `rows` generating tokens chose each expert of a layer. It changes no
 * slot. */
void expert_cache_note(ExpertCache *cache, int layer, const int32_t *token_counts, int rows);
/* The same for the pass's tokens of prompts, which say far less about what is to come. In a pass
 * with both, they are noted second. */
void expert_cache_note_prompt(ExpertCache *cache, int layer, const int32_t *token_counts, int rows);

/* The rest is for between passes, when no kernel is reading a slot. */

/* Ends a pass, and chooses up to `most` experts that are worth uploading. Whatever their slots held
 * is gone at once. Until expert_cache_publish, the slots are neither visible nor chosen again.
 * After a pass with no generating token, it takes only empty slots. */
int expert_cache_admit(ExpertCache *cache, Admission *admissions, int most);
/* Every upload that was admitted is complete. */
void expert_cache_publish(ExpertCache *cache);
/* Lends out the slots from `usable` on, until a later call raises it; no upload may be pending.
 * Their experts take the places of colder ones, by the copies written to `relocations`, which has
 * room for one per slot. Returns how many. */
int expert_cache_limit(ExpertCache *cache, int usable, Relocation *relocations);
