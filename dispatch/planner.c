/* Making a plan: the context is chosen here, and a plan that cannot fit is explained. */
#include "dispatch/planner.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/text.h"

enum {
    BATCH_ROWS = 512,
    LARGEST_AUTO_CONTEXT = 32768,
    /* An automatic context shrinks this far to keep layers on the GPUs... */
    COMFORTABLE_CONTEXT = 8192,
    /* ...and this far rather than fail. */
    SMALLEST_AUTO_CONTEXT = 256,
    ALL_FIT = -1,
};

typedef struct Trial {
    int overfull; /* a device, or ALL_FIT */
    bool spilled;
} Trial;

static void set_context(Plan *plan, int context) {
    plan->limits.context = context;
    plan->limits.kv_pages = kv_pages_for(context);
    plan->limits.rows = MIN(BATCH_ROWS, context);
}

static tandem_status try_context(Planner *planner, int context, Trial *trial) {
    set_context(planner->plan, context);
    TRY(planner_fill(planner, &trial->spilled));
    /* The GPUs come first, since the CPU takes what they leave. */
    trial->overfull = planner->plan->machine->count - 1;
    while (trial->overfull >= 0 && planner_fits(planner, trial->overfull)) {
        trial->overfull--;
    }
    return TANDEM_OK;
}

static size_t weight_bytes_on_gpus(const Plan *plan) {
    size_t bytes = 0;
    for (int device = FIRST_GPU; device < plan->machine->count; device++) {
        bytes += plan->devices[device].copied_weights;
    }
    return bytes;
}

/* While layers spill to the CPU, takes a smaller context if that moves some of them to a GPU. */
static tandem_status trade_context_for_layers(Planner *planner, Trial *trial) {
    Plan *plan = planner->plan;
    int best = plan->limits.context;
    size_t most = weight_bytes_on_gpus(plan);
    while (trial->spilled && plan->limits.context > COMFORTABLE_CONTEXT) {
        TRY(try_context(planner, MAX(plan->limits.context / 2, COMFORTABLE_CONTEXT), trial));
        if (trial->overfull == ALL_FIT && weight_bytes_on_gpus(plan) > most) {
            best = plan->limits.context;
            most = weight_bytes_on_gpus(plan);
            plan->context_reason = "reduced to keep more layers on the GPU";
        }
    }
    return best == plan->limits.context ? TANDEM_OK : try_context(planner, best, trial);
}

static tandem_status choose_context(Planner *planner, Trial *trial) {
    Plan *plan = planner->plan;
    if (planner->placement->context > 0) {
        plan->context_reason = "as set";
        return try_context(planner, planner->placement->context, trial);
    }
    int trained = plan->graph->trained_context;
    int context = MIN(trained, LARGEST_AUTO_CONTEXT);
    plan->context_reason = context < trained ? "the default limit" : "the trained length";
    TRY(try_context(planner, context, trial));
    while (trial->overfull != ALL_FIT && context > SMALLEST_AUTO_CONTEXT) {
        context = MAX(context / 2, SMALLEST_AUTO_CONTEXT);
        plan->context_reason = "reduced to fit in memory";
        TRY(try_context(planner, context, trial));
    }
    return trade_context_for_layers(planner, trial);
}

static tandem_status largest_context_that_fits(Planner *planner, int *context) {
    int pages = 0;
    for (int most = planner->plan->limits.kv_pages - 1; pages < most;) {
        int middle = (pages + most + 1) / 2;
        Trial trial;
        TRY(try_context(planner, middle * KV_PAGE_TOKENS, &trial));
        if (trial.overfull == ALL_FIT) {
            pages = middle;
        } else {
            most = middle - 1;
        }
    }
    *context = pages * KV_PAGE_TOKENS;
    return TANDEM_OK;
}

/* The size of a head that is no whole number of the type's blocks, or 0. */
static int misfit_head_size(const Graph *graph, ElementType type) {
    for (int layer = 0; layer < graph->layer_count; layer++) {
        if (graph->states[layer].head_size % type_traits(type)->block_size != 0) {
            return graph->states[layer].head_size;
        }
    }
    return 0;
}

static tandem_status check_kv_type(const Planner *planner) {
    ElementType type = planner->plan->kv_type;
    int head_size = misfit_head_size(planner->plan->graph, type);
    if (head_size == 0) {
        return TANDEM_OK;
    }
    JsonField field = {.origin = planner->placement->origin, planner->error, "kv_type"};
    return FIELD_FAIL(&field,
                      "\"%s\" needs a head size that is a multiple of %d, and this model's is %d; "
                      "use \"f16\"",
                      kv_type_name(type), type_traits(type)->block_size, head_size);
}

/* Whether the context that did not fit would with the smaller type. */
static tandem_status try_quantized_kv(Planner *planner, bool *fits) {
    Plan *plan = planner->plan;
    *fits = false;
    if (plan->kv_type == TYPE_Q8_0 || misfit_head_size(plan->graph, TYPE_Q8_0) > 0) {
        return TANDEM_OK;
    }
    Trial trial;
    plan->kv_type = TYPE_Q8_0;
    TRY(try_context(planner, plan->limits.context, &trial));
    plan->kv_type = planner->placement->kv_type;
    *fits = trial.overfull == ALL_FIT;
    return TANDEM_OK;
}

/* A part of routed experts that was sent to the device by name, or NULL. */
static const PartPlan *experts_sent_to(const Planner *planner, int device) {
    const Graph *graph = planner->plan->graph;
    for (int layer = 0; layer < graph->layer_count; layer++) {
        int slot = graph_slot(graph, layer, PART_EXPERTS);
        if (planner->wanted[slot] == device) {
            return &planner->plan->parts[slot];
        }
    }
    return NULL;
}

static void advise_on_room(const Planner *planner, int device) {
    tandem_error *error = planner->error;
    const PartPlan *experts = experts_sent_to(planner, device);
    if (device == CPU) {
        error_append(error, ". To make room, %s",
                     planner->plan->host_copies == COPY_ALL
                         ? "set \"load_mode\": \"map\""
                         : "allow it more memory, or move layers to a GPU");
    } else if (planner->plan->devices[device].expert_cache > 0) {
        error_append(error, ". To make room, leave \"expert_cache\" to \"auto\"");
    } else if (!experts) {
        error_append(error, ". To make room, move layers to the CPU, or leave them to \"auto\"");
    } else if (experts->rule >= 0 &&
               planner->placement->rules[experts->rule].parts == 1U << PART_EXPERTS) {
        error_append(error, ". To make room, give it fewer experts in placement[%d]",
                     experts->rule);
    } else {
        error_append(error, ". To make room, put its experts on the CPU (\"cpu_moe\": true), or "
                            "leave its layers to \"auto\"");
    }
}

static void describe_shortfall(const Planner *planner, int device) {
    const Plan *plan = planner->plan;
    const DevicePlan *memory = &plan->devices[device];
    error_set(planner->error, TANDEM_ERROR_MEMORY,
              "%s is too small: its parts need %s (weights %s, KV cache %s for a context of %d, "
              "scratch %s",
              plan->machine->devices[device]->name, size_text(device_plan_allocated(memory)).text,
              size_text(memory->copied_weights).text, size_text(memory->kv).text,
              plan->limits.context, size_text(memory->arena + memory->workspace).text);
    if (memory->expert_cache > 0) {
        error_append(planner->error, ", \"expert_cache\" %s", size_text(memory->expert_cache).text);
    }
    error_append(planner->error, "), and ");
    planner_explain_budget(planner, device);
}

static tandem_status fail_with_advice(Planner *planner, int device) {
    describe_shortfall(planner, device);
    tandem_error shortfall = *planner->error;
    bool fits_quantized = false;
    int context = 0;
    TRY(try_quantized_kv(planner, &fits_quantized));
    TRY(largest_context_that_fits(planner, &context));
    *planner->error = shortfall;
    if (context > 0) {
        error_append(planner->error, ". It fits with \"context\": %d", context);
    }
    if (fits_quantized) {
        error_append(planner->error, "%s with \"kv_type\": \"q8_0\"",
                     context > 0 ? ", or" : ". It fits");
    }
    advise_on_room(planner, device);
    return TANDEM_ERROR_MEMORY;
}

static void warn_about_surprises(const Planner *planner, bool spilled) {
    const Plan *plan = planner->plan;
    const Machine *machine = plan->machine;
    if (plan->limits.context > plan->graph->trained_context) {
        log_write(&machine->log, TANDEM_LOG_WARNING,
                  "the context, %d, is longer than the %d that the model was trained for; its "
                  "answers may degrade past that",
                  plan->limits.context, plan->graph->trained_context);
    }
    bool gpu_used = false;
    bool gpu_offered = false;
    for (int device = FIRST_GPU; device < machine->count; device++) {
        gpu_used |= plan->devices[device].used;
        gpu_offered |= planner->budgets[device].state != BUDGET_UNUSABLE;
    }
    if (spilled && gpu_offered && !gpu_used) {
        log_write(&machine->log, TANDEM_LOG_WARNING,
                  "no GPU is used, since none has room for a layer; see `runmodel plan`");
    }
}

/* Routed experts are read in scattered pieces, which huge pages suit; other weights stream.
 * A copy cannot be dropped as the file's pages can, so it must leave a quarter of memory free. */
static tandem_status choose_host_copies(Planner *planner) {
    Plan *plan = planner->plan;
    const DevicePlan *host = &plan->devices[CPU];
    if (planner->placement->load_mode != LOAD_AUTO ||
        device_plan_allocated(host) + host->mapped_weights > host->budget / 4 * 3) {
        return TANDEM_OK;
    }
    /* Only a copy can be placed on nodes. */
    bool on_nodes = cpu_device_report(plan->machine->devices[CPU])->numa_nodes_used > 1;
    plan->host_copies = on_nodes ? COPY_ALL : COPY_EXPERTS;
    return plan_measure(plan, &planner->scratch, planner->error);
}

static tandem_status run_planner(Planner *planner) {
    TRY(check_kv_type(planner));
    /* With every slot on the CPU, as it starts, a recording shows which parts the model has. */
    set_context(planner->plan, 1);
    TRY(plan_measure(planner->plan, &planner->scratch, planner->error));
    TRY(planner_apply_rules(planner));
    TRY(planner_set_budgets(planner));
    planner_reserve_caches(planner);
    for (;;) {
        Trial trial;
        TRY(choose_context(planner, &trial));
        if (trial.overfull == ALL_FIT) {
            warn_about_surprises(planner, trial.spilled);
            TRY(choose_host_copies(planner));
            return planner_size_offloading(planner);
        }
        if (trial.overfull == CPU || !planner->placement->fall_back_to_cpu) {
            return fail_with_advice(planner, trial.overfull);
        }
        describe_shortfall(planner, trial.overfull);
        TRY(machine_fail_or_fall_back(planner->plan->machine, planner->placement, planner->error,
                                      planner->error));
        planner_abandon(planner, trial.overfull);
    }
}

static Plan *plan_new(const Graph *graph, const Placement *placement, Machine *machine,
                      int sequences) {
    Plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        return NULL;
    }
    plan->graph = graph;
    plan->machine = machine;
    plan->host_copies = placement->load_mode == LOAD_COPY ? COPY_ALL : COPY_NONE;
    plan->kv_type = placement->kv_type;
    plan->limits.sequences = sequences;
    plan->limits.vocabulary_size = graph->vocabulary_size;
    plan->weights = calloc((size_t)graph->weight_count, sizeof *plan->weights);
    plan->weight_users = calloc((size_t)graph->weight_count, sizeof *plan->weight_users);
    if (!plan->weights || !plan->weight_users) {
        plan_free(plan);
        return NULL;
    }
    return plan;
}

tandem_status plan_make(const Graph *graph, const Placement *placement, Machine *machine,
                        int sequences, Plan **plan, tandem_error *error) {
    *plan = plan_new(graph, placement, machine, sequences);
    if (!*plan) {
        return FAIL_MEMORY(error);
    }
    /* The planner turns some failures into warnings, so it needs messages even if no one else does.
     */
    tandem_error failure = {0};
    Planner planner = {.plan = *plan, .placement = placement, .error = &failure};
    tandem_status status = run_planner(&planner);
    recording_free(&planner.scratch);
    if (status != TANDEM_OK) {
        plan_free(*plan);
        *plan = NULL;
        return FAIL(error, status, "%s", failure.message);
    }
    return TANDEM_OK;
}
