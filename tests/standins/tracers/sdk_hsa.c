// The stand-in SDK's back end for the real HSA runtime. Like the real SDK, it intercepts queues and
// copies, and takes times from signals of its own.
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "sdk.h"

enum { MAX_QUEUES = 256 };

static uint64_t id_of(hsa_agent_t agent) {
    uint32_t node = 0;
    hsa_agent_get_info(agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_DRIVER_NODE_ID, &node);
    return AGENT_BASE + node;
}

struct work { struct record record; hsa_agent_t agent; hsa_signal_t ours, theirs; };

static bool finished(hsa_signal_value_t value, void *argument) {
    struct work *work = argument;
    struct record *record = &work->record;
    if (record->kind == DISPATCH) {
        hsa_amd_profiling_dispatch_time_t time = {0};
        hsa_amd_profiling_get_dispatch_time(work->agent, work->ours, &time);
        record->start = time.start, record->end = time.end;
    } else {
        hsa_amd_profiling_async_copy_time_t time = {0};
        hsa_amd_profiling_get_async_copy_time(work->ours, &time);
        record->start = time.start, record->end = time.end;
        hsa_signal_subtract_screlease(work->theirs, 1);
    }
    hsa_signal_destroy(work->ours);
    sdk_finish(record);
    free(work);
    return (void)value, false;
}

// Returns the signal that the GPU is to lower.
static hsa_signal_t watch(struct work begun) {
    struct work *work = malloc(sizeof *work);
    sdk_begin(&begun.record);
    hsa_signal_create(1, 0, NULL, &begun.ours);
    *work = begun;
    hsa_amd_signal_async_handler(begun.ours, HSA_SIGNAL_CONDITION_LT, 1, finished, work);
    return begun.ours;
}

struct queue { hsa_agent_t agent; uint64_t id; };

static void on_packets(const hsa_kernel_dispatch_packet_t *packets, uint64_t n, uint64_t index, struct queue *queue,
                       void (*write)(const void *, uint64_t)) {
    for (index = 0; index < n; index++) {
        hsa_kernel_dispatch_packet_t p = packets[index];
        hsa_barrier_and_packet_t after = {.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER};
        if ((p.header & 0xff) == HSA_PACKET_TYPE_KERNEL_DISPATCH && sdk_is_traced(DISPATCH)) {
            uint64_t kernel = sdk_kernel_id(p.kernel_object);
            after.completion_signal = p.completion_signal;
            p.completion_signal = watch((struct work){.agent = queue->agent, .record = {
                .size = sizeof(struct record), .kind = DISPATCH, .operation = 2,
                .dispatch = {72, id_of(queue->agent), queue->id, kernel, 0, p.private_segment_size, p.group_segment_size,
                             {p.workgroup_size_x, p.workgroup_size_y, p.workgroup_size_z},
                             {p.grid_size_x, p.grid_size_y, p.grid_size_z}, {0}}}});
        }
        write(&p, 1);
        if (after.completion_signal.handle) write(&after, 1);
    }
}

// The runtime's own functions, from its table.
static __typeof__(hsa_queue_create) *create_intercepted;
static hsa_status_t (*intercept)(hsa_queue_t *, void *, void *);
static __typeof__(hsa_executable_freeze) *real_freeze;
static __typeof__(hsa_amd_memory_async_copy) *real_copy;
static __typeof__(hsa_amd_memory_async_copy_on_engine) *real_copy_on_engine;

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data, uint32_t scratch,
                                 uint32_t lds, hsa_queue_t **out) {
    static struct queue queues[MAX_QUEUES];
    static atomic_size_t made;
    hsa_status_t status = create_intercepted(agent, size, type, on_error, data, scratch, lds, out);
    if (status != HSA_STATUS_SUCCESS) return status;
    size_t n = made++ % MAX_QUEUES;
    queues[n] = (struct queue){agent, n + 1};
    hsa_amd_profiling_set_profiler_enabled(*out, true);
    return intercept(*out, on_packets, &queues[n]);
}

static hsa_status_t add_symbol(hsa_executable_t executable, hsa_executable_symbol_t handle, void *unused) {
    hsa_symbol_kind_t kind;
    uint32_t length;
    hsa_executable_symbol_get_info(handle, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind);
    if (kind != HSA_SYMBOL_KIND_KERNEL) return HSA_STATUS_SUCCESS;
    hsa_executable_symbol_get_info(handle, HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH, &length);
    char *name = calloc(length + 1, 1);
    uint64_t object;
    hsa_executable_symbol_get_info(handle, HSA_EXECUTABLE_SYMBOL_INFO_NAME, name);
    hsa_executable_symbol_get_info(handle, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &object);
    sdk_add_symbol(executable.handle, name, object);
    free(name);
    return (void)unused, HSA_STATUS_SUCCESS;
}

static hsa_status_t freeze(hsa_executable_t executable, const char *options) {
    hsa_status_t status = real_freeze(executable, options);
    return status != HSA_STATUS_SUCCESS ? status : hsa_executable_iterate_symbols(executable, add_symbol, NULL);
}

static hsa_signal_t watch_copy(hsa_agent_t to, hsa_agent_t from, size_t bytes, hsa_signal_t theirs) {
    if (!sdk_is_traced(COPY)) return theirs;
    return watch((struct work){.theirs = theirs, .record = copy_record(id_of(to), id_of(from), bytes)});
}

static hsa_status_t copy(void *to, hsa_agent_t to_agent, const void *from, hsa_agent_t from_agent, size_t bytes,
                         uint32_t n, const hsa_signal_t *after, hsa_signal_t done) {
    return real_copy(to, to_agent, from, from_agent, bytes, n, after, watch_copy(to_agent, from_agent, bytes, done));
}

static hsa_status_t copy_on_engine(void *to, hsa_agent_t to_agent, const void *from, hsa_agent_t from_agent, size_t bytes,
                                   uint32_t n, const hsa_signal_t *after, hsa_signal_t done,
                                   hsa_amd_sdma_engine_id_t engine, bool force) {
    done = watch_copy(to_agent, from_agent, bytes, done);
    return real_copy_on_engine(to, to_agent, from, from_agent, bytes, n, after, done, engine, force);
}

int sdk_attach(void *table) {
    // Each table has 16 bytes of version and then pointers. Their header is C++, so they go by position.
    struct table { uint64_t version[2]; void *entry[]; } *root = table;
    void **core = ((struct table *)root->entry[0])->entry, **amd = ((struct table *)root->entry[1])->entry;
    create_intercepted = amd[37], intercept = amd[38], core[7] = create_queue;
    real_freeze = core[86], core[86] = freeze;
    real_copy = amd[15], amd[15] = copy;
    real_copy_on_engine = amd[16], amd[16] = copy_on_engine;
    sdk_offer_table(HSA_TABLE, table);
    return hsa_amd_profiling_async_copy_enable(true);
}
