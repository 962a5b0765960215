/* Offloading over the life of an engine: prompts after generation, and pages that are evicted. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "runtime/engine.h"
#include "tests/support/small_model.h"

typedef struct Rig {
    tandem_engine *engine;
    tandem_sequence *sequence;
    float *logits;
    size_t vocabulary;
} Rig;

static int disk_warnings;

static void count_disk_warnings(void *user, tandem_log_level level, const char *message) {
    (void)user;
    disk_warnings += level == TANDEM_LOG_WARNING && strstr(message, "read from disk");
}

static Rig rig_open(const char *device, const char *key, size_t bytes) {
    tandem_config *config = small_model_config("{\"context\": 160, \"cpu_moe\": true}");
    tandem_options options = {sizeof options, .log = count_disk_warnings};
    tandem_error error;
    char value[32];
    snprintf(value, sizeof value, "%zu", bytes);
    ASSERT_OK(tandem_config_set(config, "default_device", device, &error));
    ASSERT_OK(tandem_config_set(config, key, value, &error));
    Rig rig = {0};
    ASSERT_OK(tandem_engine_open(config, &options, &rig.engine, &error));
    ASSERT_OK(tandem_sequence_new(rig.engine, &rig.sequence, &error));
    rig.vocabulary = (size_t)tandem_engine_info(rig.engine)->vocabulary_size;
    rig.logits = calloc(rig.vocabulary, sizeof *rig.logits);
    tandem_config_free(config);
    return rig;
}

static void rig_close(Rig *rig) {
    tandem_sequence_free(rig->sequence);
    tandem_engine_close(rig->engine);
    free(rig->logits);
}

/* Feeds both the same tokens, drawn from the first `kinds`, and compares their last logits. */
static void feed_both(Rig rigs[2], Random *random, size_t count, uint32_t kinds, double tolerance) {
    tandem_token tokens[64];
    tandem_error error;
    for (size_t i = 0; i < count; i++) {
        tokens[i] = (tandem_token)random_below(random, kinds);
    }
    for (Rig *rig = rigs; rig < rigs + 2; rig++) {
        ASSERT_OK(tandem_sequence_feed(rig->sequence, tokens, count, rig->logits, 1, &error));
    }
    cr_assert_leq(relative_error(rigs[1].logits, rigs[0].logits, rigs[0].vocabulary), tolerance);
}

static OffloadStats offload_stats(const Rig *rig) {
    return runner_stats(rig->engine->generator.runner).dispatch.offload;
}

Test(offloading, a_prompt_borrows_slots_and_the_hot_set_survives_it) {
    emulate_gpus("256MiB");
    setenv("TANDEM_EMU_POLLS", "1", 1);
    Rig rigs[2];
    rigs[0] = rig_open("cpu", "expert_cache", 0);
    const Plan *plan = rigs[0].engine->blueprint.plan;
    const ModelSummary *model = model_summary(rigs[0].engine->blueprint.model);
    size_t expert = plan->parts[PART_EXPERTS].weight_bytes / (size_t)model->expert_count;
    /* Room for what one token uses, and for two waves beside. */
    size_t hot = (size_t)plan->graph->layer_count * (size_t)model->experts_used;
    rigs[1] = rig_open("cuda:0", "expert_cache", (hot + 3) * expert);
    Random random = {1};
    feed_both(rigs, &random, 4, 200, 5e-3);
    for (int i = 0; i < 16; i++) {
        feed_both(rigs, &random, 1, 1, 5e-3);
    }
    feed_both(rigs, &random, 48, 200, 5e-3);
    OffloadStats before = offload_stats(&rigs[1]);
    feed_both(rigs, &random, 1, 1, 5e-3);
    cr_assert_gt(before.bytes_streamed, 0);
    cr_assert_eq(offload_stats(&rigs[1]).hits - before.hits, hot);
    for (int i = 0; i < 8; i++) {
        feed_both(rigs, &random, i % 4 == 2 ? 24 : 1, 200, 5e-3);
    }
    rig_close(&rigs[0]);
    rig_close(&rigs[1]);
}

/* The calls that the devices get, a letter each, seen by standing in for their backends. */
static struct {
    const Backend *cpu, *gpu;
    char calls[4096];
    size_t count;
} spy;

static void spy_note(char letter) {
    cr_assert_lt(spy.count + 1, sizeof spy.calls);
    spy.calls[spy.count++] = letter;
}

static tandem_status spy_run(Device *device, const Op *ops, size_t count, Span workspace,
                             tandem_error *error) {
    if (ops->kind == OP_EXPERTS) {
        spy_note(!device->is_gpu ? 'C' : ops->experts.accumulate ? 'W' : 'G');
    }
    return (device->is_gpu ? spy.gpu : spy.cpu)->run(device, ops, count, workspace, error);
}

static tandem_status spy_copy(Device *device, Queue queue, Address to, Address from, size_t size,
                              tandem_error *error) {
    if (queue == QUEUE_COPY || !to.gpu) {
        spy_note(to.gpu ? '^' : 'v');
    }
    return spy.gpu->copy(device, queue, to, from, size, error);
}

Test(offloading, gpu_work_and_the_next_upload_are_queued_before_the_cpu_starts) {
    emulate_gpus("256MiB");
    Rig rig = rig_open("cuda:0", "expert_cache", 1); /* no slot, so every upload is a wave */
    Device **devices = rig.engine->blueprint.machine.devices;
    Backend cpu = *(spy.cpu = devices[CPU]->backend);
    Backend gpu = *(spy.gpu = devices[FIRST_GPU]->backend);
    cpu.run = gpu.run = spy_run;
    gpu.copy = spy_copy;
    devices[CPU]->backend = &cpu;
    devices[FIRST_GPU]->backend = &gpu;
    tandem_token tokens[40];
    for (int i = 0; i < 40; i++) {
        tokens[i] = 3 * i;
    }
    tandem_error error;
    ASSERT_OK(tandem_sequence_feed(rig.sequence, tokens, 40, NULL, 0, &error));
    /* Routing down, the cached experts, two uploads with their waves, and only then the CPU. */
    const char *opening = "vG^W^WC";
    cr_assert_eq(strncmp(spy.calls, opening, strlen(opening)), 0, "%s", spy.calls);
    rig_close(&rig);
}

Test(offloading, p10_a_model_twice_its_memory_gives_the_same_logits_as_its_pages_are_evicted) {
    int file = open(SMALL_MODEL, O_RDONLY | O_CLOEXEC);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    Rig rigs[2];
    rigs[0] = rig_open("cpu", "devices.cpu.reserve", 0);
    rigs[1] = rig_open("cpu", "devices.cpu.memory", size / 2);
    cr_assert_eq(disk_warnings, 1);
    fdatasync(file);
    Random random = {2};
    for (int i = 0; i < 8; i++) {
        model_file_release_pages(rigs[0].engine->blueprint.file);
        model_file_release_pages(rigs[1].engine->blueprint.file);
        cr_assert_eq(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), 0);
        feed_both((Rig[]){rigs[1], rigs[0]}, &random, i == 0 ? 9 : 1, 200, 0);
    }
    close(file);
    rig_close(&rigs[0]);
    rig_close(&rigs[1]);
}
