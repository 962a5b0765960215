#include "backends/cpu/topology.h"

#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool load_cores_only(hwloc_topology_t topology) {
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_L2CACHE, HWLOC_TYPE_FILTER_KEEP_ALL);
    /* A node that is part of a package hangs from a group. */
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    /* That component would move the calling thread to every CPU in turn. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    return hwloc_topology_load(topology) == 0;
}

static void read_mask(hwloc_topology_t topology, hwloc_bitmap_t mask, Cores *cores) {
    hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(topology);
    if (hwloc_get_cpubind(topology, mask, HWLOC_CPUBIND_THREAD) != 0) {
        hwloc_bitmap_fill(mask);
    }
    cores->masked = !hwloc_bitmap_isincluded(all, mask);
    hwloc_bitmap_and(mask, mask, all);
    hwloc_bitmap_clr_range(mask, MAX_CPUS, -1);
}

static tandem_status narrow_mask(hwloc_bitmap_t mask, const CpuSet *list, tandem_error *error) {
    char allowed[256];
    hwloc_bitmap_list_snprintf(allowed, sizeof allowed, mask);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!cpu_set_has(list, cpu)) {
            hwloc_bitmap_clr(mask, cpu);
        } else if (!hwloc_bitmap_isset(mask, cpu)) {
            return FAIL(error, TANDEM_ERROR_CONFIG,
                        "devices.cpu.cores: CPU %d is absent or outside this process's affinity "
                        "mask; choose from %s",
                        cpu, allowed);
        }
    }
    return TANDEM_OK;
}

/* The smallest part of the machine that holds this CPU and has memory. */
static hwloc_obj_t home_of(hwloc_obj_t object) {
    while (object->parent && object->memory_arity == 0) {
        object = object->parent;
    }
    return object;
}

/* hwloc lists a core's CPUs together, and a node's cores. */
static void list_places(hwloc_topology_t topology, hwloc_const_bitmap_t mask, Cores *cores) {
    hwloc_obj_t last = NULL;
    int sibling = 0;
    for (hwloc_obj_t unit = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); unit;
         unit = unit->next_cousin) {
        if (!hwloc_bitmap_isset(mask, unit->os_index)) {
            continue;
        }
        bool same_core =
            last && last->parent == unit->parent && unit->parent->type == HWLOC_OBJ_CORE;
        sibling = same_core ? sibling + 1 : 0;
        cores->physical += !same_core;
        cores->nodes += !last || home_of(last) != home_of(unit);
        cores->places[cores->logical++] =
            (Place){(int16_t)unit->os_index, (int16_t)(cores->nodes - 1), (int16_t)sibling};
        last = unit;
    }
}

static int compare_places(const void *first, const void *second) {
    const Place *a = first;
    const Place *b = second;
    if (a->sibling != b->sibling) {
        return a->sibling - b->sibling;
    }
    return a->turn != b->turn ? a->turn - b->turn : a->node - b->node;
}

static void order_places(Cores *cores) {
    int16_t turns[MAX_NODES][2] = {0};
    for (Place *place = cores->places; place < cores->places + cores->logical; place++) {
        place->node = (int16_t)(place->node * MIN(cores->nodes, MAX_NODES) / cores->nodes);
        place->turn = turns[place->node][place->sibling > 0]++;
    }
    qsort(cores->places, (size_t)cores->logical, sizeof(Place), compare_places);
}

static void read_model(hwloc_topology_t topology, Cores *cores) {
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    snprintf(cores->model, sizeof cores->model, "%s", model ? model : "CPU");
    for (size_t end = strlen(cores->model); end > 0 && cores->model[end - 1] == ' '; end--) {
        cores->model[end - 1] = '\0';
    }
}

/* The smallest, where cores differ or share one. */
static size_t read_core_cache(hwloc_topology_t topology, hwloc_const_bitmap_t mask) {
    size_t smallest = 0;
    hwloc_obj_t cache = NULL;
    while ((cache = hwloc_get_next_obj_covering_cpuset_by_type(topology, mask, HWLOC_OBJ_L2CACHE,
                                                               cache))) {
        int sharers =
            hwloc_get_nbobjs_inside_cpuset_by_type(topology, cache->cpuset, HWLOC_OBJ_CORE);
        size_t share = cache->attr->cache.size / MAX(sharers, 1);
        smallest = smallest ? MIN(smallest, share) : share;
    }
    return smallest ? smallest : 512 * KIB;
}

static tandem_status read_cores(hwloc_topology_t topology, hwloc_bitmap_t mask, const CpuSet *list,
                                Cores *cores, tandem_error *error) {
    if (load_cores_only(topology)) {
        read_mask(topology, mask, cores);
        if (list) {
            TRY(narrow_mask(mask, list, error));
        }
        list_places(topology, mask, cores);
    }
    if (cores->logical == 0) {
        return FAIL(error, TANDEM_ERROR_DEVICE,
                    "cpu: hwloc cannot list the cores; check that /sys is mounted, and any HWLOC_ "
                    "variables");
    }
    order_places(cores);
    read_model(topology, cores);
    cores->cache_bytes = read_core_cache(topology, mask);
    hwloc_bitmap_list_snprintf(cores->numbers, sizeof cores->numbers, mask);
    cores->bindable = hwloc_topology_is_thissystem(topology);
    return TANDEM_OK;
}

tandem_status topology_read_cores(const CpuSet *list, Cores *cores, tandem_error *error) {
    *cores = (Cores){.listed = list != NULL};
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) != 0) {
        return FAIL_MEMORY(error);
    }
    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    tandem_status status =
        mask ? read_cores(topology, mask, list, cores, error) : FAIL_MEMORY(error);
    hwloc_bitmap_free(mask);
    hwloc_topology_destroy(topology);
    return status;
}

int topology_choose_threads(const Cores *cores, double quota, int requested, const char **reason) {
    if (requested > 0) {
        *reason = "the threads setting";
        return requested;
    }
    /* Rounded down: a thread that overdraws the quota gets all of them throttled. */
    if (quota < cores->physical) {
        *reason = "the container's CPU quota";
        return MAX((int)quota, 1);
    }
    *reason = cores->masked ? "the physical cores in the affinity mask" : "the physical cores";
    if (cores->listed) {
        *reason = "the physical cores in the cores setting";
    }
    return MIN(cores->physical, MAX_THREADS);
}

static void fill_seat(const Cores *cores, const Place *own, CpuSet *seat) {
    for (const Place *place = cores->places; place < cores->places + cores->logical; place++) {
        if (cores->listed ? place == own : place->node == own->node) {
            cpu_set_add(seat, place->cpu);
        }
    }
}

tandem_status topology_seat(const Cores *cores, int threads, NumaMode numa, Team *team,
                            tandem_error *error) {
    *team = team_unbound(threads);
    /* Nodes are taken in turn, so the threads are on the first ones. */
    int nodes = numa == NUMA_AUTO ? MIN(MIN(cores->nodes, MAX_NODES), threads) : 1;
    if (cores->bindable && (cores->listed || nodes > 1)) {
        team->seats = calloc((size_t)threads, sizeof *team->seats);
        if (!team->seats) {
            return FAIL_MEMORY(error);
        }
    }
    team->nodes = nodes;
    for (int node = 0, worker = 0; node < nodes; node++) {
        for (int i = 0; i < threads; i++) {
            const Place *place = &cores->places[i % cores->logical];
            if (nodes > 1 && place->node != node) {
                continue;
            }
            if (team->seats) {
                fill_seat(cores, place, &team->seats[worker]);
            }
            worker++;
        }
        team->first_worker[node + 1] = worker;
    }
    return TANDEM_OK;
}
