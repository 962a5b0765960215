/* Copies of whole KV pages: within the pool, and to and from the host's store. A slot of the store
 * holds one page of every layer, device by device, in whatever order each backend keeps a page.
 *
 * The store is pageable, so a GPU's share of a page travels through a small pinned ring. Copies are
 * only queued. A saved page stays in the ring until its entry or its slot is next wanted, so a run
 * of copies waits at most once for each page and GPU, and then for an earlier page. */
#pragma once

#include "dispatch/kv_pool.h"

enum {
    PAGE_RING_ENTRIES = 4,
};

typedef struct RingEntry {
    Event *done; /* the end of the copies that use it */
    bool in_flight;
    bool holds_save; /* its bytes have yet to reach `slot` */
    int32_t slot;
} RingEntry;

typedef struct PageRing {
    Buffer memory; /* pinned; empty for the CPU, and for a GPU without KV */
    RingEntry entries[PAGE_RING_ENTRIES];
    int next;
} PageRing;

/* Starts as {0}. */
typedef struct PageStore {
    const Plan *plan;
    const KvPool *pool;
    Buffer slots;
    size_t shares[MAX_DEVICES + 1]; /* where each device's part of a slot begins, then its end */
    PageRing rings[MAX_DEVICES];
} PageStore;

/* The pinned memory that a store of any size needs beside its slots. */
size_t page_store_staging(const Plan *plan);
/* Adds a store of limits.stored_pages to the host's memory in the plan. */
void page_store_measure(Plan *plan);

/* Borrows the plan and the pool. Close it even if this fails. */
tandem_status page_store_open(PageStore *store, const Plan *plan, const KvPool *pool,
                              tandem_error *error);
void page_store_close(PageStore *store);

/* The caller checks the indices. Each takes effect before later copies and later work on
 * QUEUE_COMPUTE. */
tandem_status page_store_save(PageStore *store, int32_t slot, int32_t page, tandem_error *error);
tandem_status page_store_restore(PageStore *store, int32_t page, int32_t slot, tandem_error *error);
