#include "dispatch/kv_pool.h"

#include "base/arithmetic.h"

static int layer_device(const Plan *plan, int layer) {
    return plan->slot_devices[graph_slot(plan->graph, layer, PART_ATTENTION)];
}

/* Of a layer's keys, and as much again for its values. */
static size_t half_size(const Plan *plan, int layer) {
    const LayerState *state = &plan->graph->states[layer];
    int64_t tokens = (int64_t)plan->limits.kv_pages * KV_PAGE_TOKENS;
    return round_up(type_bytes(plan->kv_type, tokens * state->heads * state->head_size),
                    DEVICE_ALIGNMENT);
}

size_t kv_pool_size(const Plan *plan, int device) {
    size_t size = 0;
    for (int layer = 0; layer < plan->graph->layer_count; layer++) {
        size += layer_device(plan, layer) == device ? 2 * half_size(plan, layer) : 0;
    }
    return size;
}

tandem_status kv_pool_allocate(KvPool *pool, const Plan *plan, tandem_error *error) {
    for (int device = 0; device < plan->machine->count; device++) {
        TRY(buffer_allocate(plan->machine->devices[device], device_memory_kind(device),
                            plan->devices[device].kv, &pool->buffers[device], error));
    }
    size_t used[MAX_DEVICES] = {0};
    for (int layer = 0; layer < plan->graph->layer_count; layer++) {
        const LayerState *state = &plan->graph->states[layer];
        int device = layer_device(plan, layer);
        uint8_t *keys = pool->buffers[device].data + used[device];
        size_t half = half_size(plan, layer);
        pool->caches[layer] =
            (KvCache){keys,         keys + half,     plan->kv_type, plan->limits.kv_pages,
                      state->heads, state->head_size};
        used[device] += 2 * half;
    }
    return TANDEM_OK;
}

void kv_pool_free(KvPool *pool) {
    for (int device = 0; device < MAX_DEVICES; device++) {
        buffer_free(&pool->buffers[device]);
    }
}
