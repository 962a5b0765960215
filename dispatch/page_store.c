#include "dispatch/page_store.h"

size_t page_store_staging(const Plan *plan) {
    return PAGE_RING_ENTRIES * (kv_page_size(plan) - kv_page_share(plan, CPU));
}

void page_store_measure(Plan *plan) {
    DevicePlan *host = &plan->devices[CPU];
    host->prompt_cache = (size_t)plan->limits.stored_pages * kv_page_size(plan);
    host->staging += host->prompt_cache > 0 ? page_store_staging(plan) : 0;
}

static size_t share_size(const PageStore *store, int device) {
    return store->shares[device + 1] - store->shares[device];
}

static tandem_status open_ring(PageStore *store, int index, tandem_error *error) {
    Device *gpu = store->plan->machine->devices[index];
    PageRing *ring = &store->rings[index];
    TRY(buffer_allocate(gpu, MEMORY_PINNED, PAGE_RING_ENTRIES * share_size(store, index),
                        &ring->memory, error));
    for (int entry = 0; entry < PAGE_RING_ENTRIES; entry++) {
        TRY(gpu->backend->event_create(gpu, &ring->entries[entry].done, error));
    }
    return TANDEM_OK;
}

tandem_status page_store_open(PageStore *store, const Plan *plan, const KvPool *pool,
                              tandem_error *error) {
    const Machine *machine = plan->machine;
    store->plan = plan;
    store->pool = pool;
    TRY(buffer_allocate(machine->devices[CPU], MEMORY_HOST, plan->devices[CPU].prompt_cache,
                        &store->slots, error));
    for (int device = 0; device < machine->count; device++) {
        store->shares[device + 1] = store->shares[device] + kv_page_share(plan, device);
        if (device != CPU && store->slots.size > 0 && share_size(store, device) > 0) {
            TRY(open_ring(store, device, error));
        }
    }
    return TANDEM_OK;
}

void page_store_close(PageStore *store) {
    for (PageRing *ring = store->rings; ring < store->rings + MAX_DEVICES; ring++) {
        Device *gpu = ring->memory.device;
        buffer_free(&ring->memory);
        for (int entry = 0; gpu && entry < PAGE_RING_ENTRIES; entry++) {
            gpu->backend->event_destroy(gpu, ring->entries[entry].done);
        }
    }
    buffer_free(&store->slots);
}

static size_t slot_offset(const PageStore *store, int32_t slot, int device) {
    return (size_t)slot * store->shares[store->plan->machine->count] + store->shares[device];
}

static size_t entry_offset(const PageStore *store, int gpu, const RingEntry *entry) {
    return (size_t)(entry - store->rings[gpu].entries) * share_size(store, gpu);
}

/* Waits until the GPU has done with an entry, and moves a page that was saved there to its slot. */
static tandem_status settle(PageStore *store, int gpu, RingEntry *entry, tandem_error *error) {
    Device *const *devices = store->plan->machine->devices;
    if (entry->in_flight) {
        TRY(devices[gpu]->backend->event_wait(devices[gpu], entry->done, error));
    }
    if (entry->holds_save) {
        TRY(buffer_copy(devices[CPU], QUEUE_COPY, &store->slots,
                        slot_offset(store, entry->slot, gpu), &store->rings[gpu].memory,
                        entry_offset(store, gpu, entry), share_size(store, gpu), error));
    }
    entry->in_flight = entry->holds_save = false;
    return TANDEM_OK;
}

/* Settles the oldest entry, and any that holds an earlier save to the slot. Gives the oldest. */
static tandem_status take_entry(PageStore *store, int gpu, int32_t slot, RingEntry **taken,
                                tandem_error *error) {
    PageRing *ring = &store->rings[gpu];
    *taken = &ring->entries[ring->next];
    ring->next = (ring->next + 1) % PAGE_RING_ENTRIES;
    for (RingEntry *entry = ring->entries; entry < ring->entries + PAGE_RING_ENTRIES; entry++) {
        if (entry == *taken || (entry->holds_save && entry->slot == slot)) {
            TRY(settle(store, gpu, entry, error));
        }
    }
    return TANDEM_OK;
}

static tandem_status mark_in_flight(PageStore *store, int gpu, RingEntry *entry,
                                    tandem_error *error) {
    Device *device = store->plan->machine->devices[gpu];
    entry->in_flight = true;
    return device->backend->event_record(device, QUEUE_COMPUTE, entry->done, error);
}

static tandem_status save_from_gpu(PageStore *store, int gpu, int32_t slot, int32_t page,
                                   tandem_error *error) {
    RingEntry *entry = NULL;
    TRY(take_entry(store, gpu, slot, &entry, error));
    PageEnd ring = {.packed = &store->rings[gpu].memory, entry_offset(store, gpu, entry)};
    TRY(kv_pool_copy_share(store->pool, store->plan, gpu, ring, (PageEnd){page}, error));
    entry->holds_save = true;
    entry->slot = slot;
    return mark_in_flight(store, gpu, entry, error);
}

static tandem_status restore_to_gpu(PageStore *store, int gpu, int32_t page, int32_t slot,
                                    tandem_error *error) {
    RingEntry *entry = NULL;
    TRY(take_entry(store, gpu, slot, &entry, error));
    PageEnd ring = {.packed = &store->rings[gpu].memory, entry_offset(store, gpu, entry)};
    TRY(buffer_copy(store->plan->machine->devices[CPU], QUEUE_COPY, ring.packed, ring.offset,
                    &store->slots, slot_offset(store, slot, gpu), share_size(store, gpu), error));
    TRY(kv_pool_copy_share(store->pool, store->plan, gpu, (PageEnd){page}, ring, error));
    return mark_in_flight(store, gpu, entry, error);
}

static PageEnd cpu_share(const PageStore *store, int32_t slot) {
    return (PageEnd){.packed = &store->slots, slot_offset(store, slot, CPU)};
}

tandem_status page_store_save(PageStore *store, int32_t slot, int32_t page, tandem_error *error) {
    for (int gpu = FIRST_GPU; gpu < store->plan->machine->count; gpu++) {
        if (share_size(store, gpu) > 0) {
            TRY(save_from_gpu(store, gpu, slot, page, error));
        }
    }
    return kv_pool_copy_share(store->pool, store->plan, CPU, cpu_share(store, slot),
                              (PageEnd){page}, error);
}

tandem_status page_store_restore(PageStore *store, int32_t page, int32_t slot,
                                 tandem_error *error) {
    for (int gpu = FIRST_GPU; gpu < store->plan->machine->count; gpu++) {
        if (share_size(store, gpu) > 0) {
            TRY(restore_to_gpu(store, gpu, page, slot, error));
        }
    }
    return kv_pool_copy_share(store->pool, store->plan, CPU, (PageEnd){page},
                              cpu_share(store, slot), error);
}
