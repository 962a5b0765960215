/* Copies of KV pages, judged by the logits of a token that attends to them. */

#include "base/random.h"
#include "tests/dispatch/rig.h"

enum {
    PAGES = 6,
    PROBE_PAGE = PAGES, /* takes the token after the page that is probed */
    SLOTS = 7,
    TEXTS = 3,
};

#define TWO_CARDS_AND_THE_CPU                                                                      \
    "[{\"layers\": \"0,3\", \"part\": \"attention\", \"device\": \"cuda:0\"},"                     \
    " {\"layers\": 2, \"part\": \"attention\", \"device\": \"cuda:1\"}]"
#define ONE_CARD "[{\"part\": \"attention\", \"device\": \"cuda:0\"}]"

static void open_with(const char *rules, const char *kv_type) {
    char json[512];
    snprintf(json, sizeof json,
             "{\"context\": 64, \"kv_tokens\": %d, \"prompt_cache\": {\"memory\": \"1MiB\"}, "
             "\"default_device\": \"cpu\", \"kv_type\": \"%s\", \"placement\": %s}",
             (PAGES + 1) * KV_PAGE_TOKENS, kv_type, rules);
    open_rig(json);
    cr_assert_geq(rig.blueprint.plan->limits.stored_pages, SLOTS);
}

static void fill(int32_t page, int text) {
    tandem_token tokens[KV_PAGE_TOKENS];
    Random random = {(uint64_t)text};
    for (int i = 0; i < KV_PAGE_TOKENS; i++) {
        tokens[i] = (tandem_token)random_below(&random, (uint32_t)rig.vocabulary);
    }
    run_to_end(&(Batch){&(BatchSequence){tokens, KV_PAGE_TOKENS, 0, &page}, 1});
}

static float *probe(int32_t page) {
    BatchSequence next = {(tandem_token[]){7}, 1, KV_PAGE_TOKENS, (int32_t[]){page, PROBE_PAGE}};
    int columns = 0;
    return run(&(Batch){&next, 1, (int32_t[]){0}, 1}, &columns);
}

static bool page_gives(int32_t page, const float *expected) {
    float *found = probe(page);
    bool same = memcmp(found, expected, rig.vocabulary * sizeof(float)) == 0;
    free(found);
    return same;
}

static void copy(PagePlace to, PagePlace from) {
    tandem_error error;
    ASSERT_OK(dispatcher_copy_page(rig.dispatcher, to, from, &error));
}

/* `texts` is what each page and each slot should hold, by PagePlace.stored and index. */
static void copy_at_random(Random *random, int texts[2][SLOTS]) {
    uint32_t kind = random_below(random, 5);
    PagePlace to = {kind < 2, (int32_t)random_below(random, kind < 2 ? SLOTS : PAGES)};
    PagePlace from = {kind > 2, (int32_t)random_below(random, kind > 2 ? SLOTS : PAGES)};
    copy(to, from);
    texts[to.stored][to.index] = texts[from.stored][from.index];
}

static void check_copies(void) {
    float *expected[TEXTS];
    int texts[2][SLOTS];
    for (int text = 0; text < TEXTS; text++) {
        fill(0, text);
        expected[text] = probe(0);
        for (int slot = text; slot < SLOTS; slot += TEXTS) {
            copy((PagePlace){true, slot}, (PagePlace){false, 0});
            texts[true][slot] = text;
        }
    }
    cr_assert(!page_gives(0, expected[0]) && !page_gives(0, expected[1]));
    for (int page = 0; page < PAGES; page++) {
        copy((PagePlace){false, page}, (PagePlace){true, page});
        texts[false][page] = texts[true][page];
    }
    Random random = {5};
    for (int round = 0; round < 4; round++) {
        for (int page = 0; page < PAGES; page++) {
            cr_assert(page_gives(page, expected[texts[false][page]]), "%d, %d", round, page);
        }
        for (int i = 0; i < 12; i++) {
            copy_at_random(&random, texts);
        }
    }
    cr_assert_eq(dispatcher_stats(rig.dispatcher).allocations_after_load, 0);
    for (int text = 0; text < TEXTS; text++) {
        free(expected[text]);
    }
}

static void check_both_types(const char *rules) {
    open_with(rules, "f16");
    check_copies();
    close_rig();
    open_with(rules, "q8_0");
    check_copies();
}

static void emulate_slow_gpus(void) {
    emulate_gpus("64MiB,64MiB");
    setenv("TANDEM_EMU_POLLS", "never", 1);
}

TestSuite(page_copies, .fini = close_rig);

Test(page_copies, a_page_that_is_saved_overwritten_and_restored_gives_the_same_bits) {
    check_both_types("[]");
}

Test(page_copies, so_it_does_over_two_cards_and_the_cpu_with_the_most_delayed_ordering) {
    emulate_slow_gpus();
    check_both_types(TWO_CARDS_AND_THE_CPU);
}

Test(page_copies, a_slot_gives_its_latest_save_while_earlier_ones_are_on_their_way) {
    emulate_slow_gpus();
    open_with(ONE_CARD, "f16");
    fill(0, 0);
    fill(1, 1);
    float *expected = probe(1);
    /* Each round starts at another place in the ring. */
    for (int32_t slot = 0; slot < 4; slot++) {
        copy((PagePlace){true, slot}, (PagePlace){false, 0});
        copy((PagePlace){true, slot}, (PagePlace){false, 1});
        copy((PagePlace){false, 2 + slot}, (PagePlace){true, slot});
        cr_assert(page_gives(2 + slot, expected));
    }
    free(expected);
}

static struct {
    const Backend *real;
    Backend table;
    int waits;
} spy;

static tandem_status count_wait(Device *device, Event *event, tandem_error *error) {
    spy.waits++;
    return spy.real->event_wait(device, event, error);
}

static tandem_status fail_copy(Device *device, Queue queue, Address to, Address from, size_t size,
                               tandem_error *error) {
    (void)queue, (void)to, (void)from, (void)size;
    return FAIL(error, TANDEM_ERROR_DEVICE, "%s fell off the bus", device->name);
}

static void open_spied_card(void) {
    emulate_slow_gpus();
    open_with(ONE_CARD, "f16");
    Device *gpu = rig.blueprint.machine.devices[FIRST_GPU];
    spy.real = gpu->backend;
    spy.table = *gpu->backend;
    spy.table.event_wait = count_wait;
    gpu->backend = &spy.table;
}

Test(page_copies, a_run_of_copies_waits_at_most_once_a_page_and_a_few_not_at_all) {
    open_spied_card();
    for (int i = 0; i < 300; i++) {
        cr_assert_leq(spy.waits, i < 4 ? 0 : i);
        PagePlace slot = {true, i % SLOTS};
        PagePlace page = {false, i % PAGES};
        copy(i < 150 ? slot : page, i < 150 ? page : slot);
    }
}

Test(page_copies, a_copy_that_a_device_fails_loses_the_dispatcher) {
    open_spied_card();
    PagePlace slot = {true, 0};
    PagePlace page = {false, 0};
    tandem_error error;
    spy.table.copy = fail_copy;
    cr_assert_eq(dispatcher_copy_page(rig.dispatcher, slot, page, &error), TANDEM_ERROR_DEVICE);
    spy.table.copy = spy.real->copy;
    cr_assert_eq(dispatcher_copy_page(rig.dispatcher, slot, page, &error), TANDEM_ERROR_DEVICE);
    Batch batch = {&(BatchSequence){(tandem_token[]){1}, 1, 0, &page.index}, 1};
    cr_assert_eq(dispatcher_submit(rig.dispatcher, &batch, &error), TANDEM_ERROR_DEVICE);
    cr_assert(strstr(error.message, "opened again") && strstr(error.message, "fell off the bus"));
}

Test(page_copies, a_wrong_copy_is_refused_and_harms_nothing) {
    open_with("[]", "f16");
    int32_t slots = rig.blueprint.plan->limits.stored_pages;
    const PagePlace wrong[][2] = {
        {{true, 0}, {true, 1}},      {{true, slots}, {false, 0}},      {{false, 0}, {true, -1}},
        {{false, 0}, {true, slots}}, {{false, PAGES + 1}, {false, 0}}, {{true, 0}, {false, -1}},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        cr_assert_eq(dispatcher_copy_page(rig.dispatcher, wrong[i][0], wrong[i][1], NULL),
                     TANDEM_ERROR_ARGUMENT, "%zu", i);
    }
    PagePlace last = {true, slots - 1};
    PagePlace page = {false, 0};
    ResultSlice slice;
    tandem_error error;
    Batch batch = {&(BatchSequence){(tandem_token[]){1}, 1, 0, &page.index}, 1};
    ASSERT_OK(dispatcher_submit(rig.dispatcher, &batch, &error));
    cr_assert_eq(dispatcher_copy_page(rig.dispatcher, last, page, NULL), TANDEM_ERROR_BUSY);
    ASSERT_OK(dispatcher_await(rig.dispatcher, &slice, &error));
    copy(last, page);
}
