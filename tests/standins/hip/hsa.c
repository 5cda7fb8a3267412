// Stands in for libhsa-runtime64: whether it has started, its agents, and its tools.
// With -DREGISTERED it also plays rocprofiler-register, which AMD's own packages link.
#define _GNU_SOURCE
#include "hsa.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ERROR = 0x1000, BAD_ARGUMENT = 0x1001, NOT_STARTED = 0x100b, AGENT_BASE = 100 };

struct tool standin_tool;
static atomic_int starts;
static uint32_t gpus[MAX_GPUS];
static unsigned gpu_count;

#ifdef REGISTERED
// The symbol by which a runtime is known to link rocprofiler-register.
int rocprofiler_register_library_api_table(void) { return 0; }

void standin_register(const char *runtime, void *table) {
    const char *enabled = getenv("ROCPROFILER_REGISTER_ENABLED");
    if (enabled && *enabled && (strchr("0nNfF", *enabled) || strcasecmp(enabled, "off") == 0)) return;
    int (*to_sdk)(const char *, uint64_t, uint64_t, void **, uint64_t) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (to_sdk) to_sdk(runtime, 0, 0, &table, 1);
}
#else
void standin_register(const char *runtime, void *table) { (void)runtime, (void)table; }
#endif

// The list ends at its first entry that is not the index of a GPU.
unsigned standin_visible_gpus(const char *list, uint32_t nodes[MAX_GPUS]) {
    if (!list) return memcpy(nodes, gpus, sizeof gpus), gpu_count;
    unsigned count = 0;
    for (char *end; count < gpu_count; list = end + (*end == ',')) {
        unsigned long index = strtoul(list, &end, 10);
        if (end == list || index >= gpu_count) break;
        nodes[count++] = gpus[index];
    }
    return count;
}

static void start(void) {
    const char *count = getenv("SIMGPU_COUNT"), *library = getenv("HSA_TOOLS_LIB");
    for (int wanted = count ? atoi(count) : 1; wanted > 0 && gpu_count < MAX_GPUS; wanted--, gpu_count++)
        gpus[gpu_count] = gpu_count + 1;
    uint32_t visible[MAX_GPUS] = {0};
    gpu_count = standin_visible_gpus(getenv("ROCR_VISIBLE_DEVICES"), visible);
    memcpy(gpus, visible, sizeof gpus);

    standin_register("hsa", &standin_tool);
    void *tool = library && *library ? dlopen(library, RTLD_NOW) : NULL;
    bool (*on_load)(void *) = tool ? dlsym(tool, "OnLoad") : NULL;
    if (on_load) on_load(&standin_tool);
}

int hsa_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    starts++;
    return 0;
}

int hsa_shut_down(void) {
    if (!starts) return NOT_STARTED;
    starts--;
    return 0;
}

int hsa_status_string(int status, const char **text) {
    return *text = status == NOT_STARTED ? "the runtime has not started" : "the stand-in cannot do that", 0;
}

int hsa_system_get_info(uint32_t attribute, void *value) {
    enum { VERSION_MAJOR, VERSION_MINOR, TICKS, TICKS_PER_SECOND };
    if (!starts) return NOT_STARTED;
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    switch (attribute) {
    case VERSION_MAJOR: return *(uint16_t *)value = 1, 0;
    case VERSION_MINOR: return *(uint16_t *)value = 14, 0;
    case TICKS: return *(uint64_t *)value = now.tv_sec * 1000000000ull + now.tv_nsec, 0;
    case TICKS_PER_SECOND: return *(uint64_t *)value = 1000000000, 0;
    default: return BAD_ARGUMENT;
    }
}

int hsa_iterate_agents(int (*visit)(uint64_t agent, void *data), void *data) {
    int status = starts ? visit(AGENT_BASE, data) : NOT_STARTED;
    for (unsigned i = 0; i < gpu_count && status == 0; i++) status = visit(AGENT_BASE + gpus[i], data);
    return status;
}

int hsa_agent_get_info(uint64_t agent, uint32_t attribute, void *value) {
    enum { NAME = 0, DEVICE = 17, DRIVER_NODE = 0xa004, BDF = 0xa006, PRODUCT = 0xa009, DOMAIN = 0xa00f, UUID = 0xa011 };
    uint32_t node = agent - AGENT_BASE;
    switch (attribute) {
    case NAME: return strcpy(value, node ? "gfx90a" : "CPU"), 0;
    case DEVICE: return *(uint32_t *)value = node != 0, 0;
    case DRIVER_NODE: return *(uint32_t *)value = node, 0;
    case BDF: return *(uint32_t *)value = node << 8, 0;
    case PRODUCT: return strcpy(value, node ? "Simulated GPU" : "CPU"), 0;
    case DOMAIN: return *(uint32_t *)value = 0, 0;
    case UUID: return sprintf(value, "GPU-%016x", node), 0;
    default: return BAD_ARGUMENT;
    }
}

// A signal serves only to queue a handler behind HIP's own, of which none is left after `hipFree`.
int hsa_signal_create(int64_t value, uint32_t count, const void *consumers, uint64_t *signal) {
    return (void)count, (void)consumers, *signal = 1, value ? ERROR : 0;
}
int hsa_signal_destroy(uint64_t signal) { return (void)signal, 0; }
int hsa_amd_signal_async_handler(uint64_t signal, int condition, int64_t value, _Bool (*handler)(int64_t, void *), void *data) {
    return (void)signal, (void)condition, handler(value, data), 0;
}

// The crate takes a library for the runtime only if it has all of these.
#define REFUSED(name) int name(void) { return ERROR; }
REFUSED(hsa_agent_iterate_isas)
REFUSED(hsa_isa_get_info_alt)
REFUSED(hsa_agent_iterate_regions)
REFUSED(hsa_region_get_info)
REFUSED(hsa_amd_agent_iterate_memory_pools)
REFUSED(hsa_amd_memory_pool_get_info)
REFUSED(hsa_executable_iterate_agent_symbols)
REFUSED(hsa_executable_symbol_get_info)
REFUSED(hsa_signal_load_scacquire)
REFUSED(hsa_signal_store_screlease)
REFUSED(hsa_signal_wait_scacquire)
REFUSED(hsa_amd_profiling_set_profiler_enabled)
REFUSED(hsa_amd_profiling_async_copy_enable)
REFUSED(hsa_amd_profiling_get_dispatch_time)
REFUSED(hsa_amd_profiling_get_async_copy_time)
