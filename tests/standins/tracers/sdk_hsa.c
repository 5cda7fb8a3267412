// The stand-in SDK's back end for the real HSA runtime. Like the real SDK, it intercepts queues and
// copies, and takes times from signals of its own. From 1.3.2 it reads packets inside the doorbell
// call instead ("queue interposition"), unless ROCPROFILER_QUEUE_INTERPOSITION is 0.
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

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
    }
    if (work->theirs.handle) hsa_signal_subtract_screlease(work->theirs, 1);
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

static struct queue {
    hsa_agent_t agent;
    // The rest is for interposition, where the GPU sees only the packets below `published`.
    hsa_queue_t *_Atomic hsa;
    _Atomic uint64_t doorbell, reserved;
    uint64_t published;
    pthread_mutex_t lock;
} queues[MAX_QUEUES];
static atomic_size_t queue_count;

static bool is_traced(const hsa_kernel_dispatch_packet_t *p) {
    return (p->header & 0xff) == HSA_PACKET_TYPE_KERNEL_DISPATCH && sdk_is_traced(DISPATCH);
}

static hsa_signal_t watch_kernel(struct queue *queue, const hsa_kernel_dispatch_packet_t *p, hsa_signal_t theirs) {
    uint64_t kernel = sdk_kernel_id(p->kernel_object);
    return watch((struct work){.agent = queue->agent, .theirs = theirs, .record = {
        .size = sizeof(struct record), .kind = DISPATCH, .operation = 2,
        .dispatch = {72, id_of(queue->agent), queue - queues + 1, kernel, 0, p->private_segment_size, p->group_segment_size,
                     {p->workgroup_size_x, p->workgroup_size_y, p->workgroup_size_z},
                     {p->grid_size_x, p->grid_size_y, p->grid_size_z}, {0}}}});
}

static void on_packets(const hsa_kernel_dispatch_packet_t *packets, uint64_t n, uint64_t index, struct queue *queue,
                       void (*write)(const void *, uint64_t)) {
    for (index = 0; index < n; index++) {
        hsa_kernel_dispatch_packet_t p[2] = {packets[index], {.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER}};
        if (is_traced(p)) {
            p[1].completion_signal = p->completion_signal;
            p->completion_signal = watch_kernel(queue, p, (hsa_signal_t){0});
        }
        write(p, p[1].completion_signal.handle ? 2 : 1);
    }
}

// The runtime's own functions, from its table.
static __typeof__(hsa_queue_create) *real_create;
static __typeof__(hsa_queue_destroy) *real_destroy;
static __typeof__(hsa_queue_store_write_index_screlease) *real_store_write_index;
static __typeof__(hsa_signal_store_screlease) *real_store_signal;
static hsa_status_t (*intercept)(hsa_queue_t *, void *, void *);
static __typeof__(hsa_executable_freeze) *real_freeze;
static __typeof__(hsa_amd_memory_async_copy) *real_copy;
static __typeof__(hsa_amd_memory_async_copy_on_engine) *real_copy_on_engine;

static bool interposes;

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data, uint32_t scratch,
                                 uint32_t lds, hsa_queue_t **out) {
    hsa_status_t status = real_create(agent, size, type, on_error, data, scratch, lds, out);
    if (status != HSA_STATUS_SUCCESS) return status;
    struct queue *queue = &queues[queue_count++ % MAX_QUEUES];
    *queue = (struct queue){agent, *out, (*out)->doorbell_signal.handle, 0, 0, PTHREAD_MUTEX_INITIALIZER};
    hsa_amd_profiling_set_profiler_enabled(*out, true);
    return interposes ? status : intercept(*out, on_packets, queue);
}

static struct queue *queue_of(const hsa_queue_t *hsa) {
    struct queue *queue = queues;
    while (queue->hsa != hsa)
        if (++queue == queues + MAX_QUEUES) abort();
    return queue;
}

static hsa_status_t destroy_queue(hsa_queue_t *hsa) {
    struct queue *queue = queue_of(hsa);
    queue->doorbell = 0; queue->hsa = NULL;
    return real_destroy(hsa);
}

static uint64_t add_write_index(const hsa_queue_t *hsa, uint64_t count) { return atomic_fetch_add(&queue_of(hsa)->reserved, count); }

static uint64_t load_write_index(const hsa_queue_t *hsa) { return queue_of(hsa)->reserved; }

// A ring takes every packet that is ready, whoever wrote it, and hides it while the client is asked.
static void store_signal(hsa_signal_t signal, hsa_signal_value_t value) {
    struct queue *queue = queues;
    while (queue->doorbell != signal.handle)
        if (++queue == queues + MAX_QUEUES) return real_store_signal(signal, value);
    pthread_mutex_lock(&queue->lock);
    hsa_queue_t *hsa = queue->hsa;
    uint64_t first = queue->published, end = hsa_queue_load_read_index_scacquire(hsa) + hsa->size;
    for (; queue->published < queue->reserved && queue->published < end; queue->published++) {
        hsa_kernel_dispatch_packet_t *slot = (hsa_kernel_dispatch_packet_t *)hsa->base_address + queue->published % hsa->size;
        if ((__atomic_load_n(&slot->header, __ATOMIC_ACQUIRE) & 0xff) == HSA_PACKET_TYPE_INVALID) break;
        hsa_kernel_dispatch_packet_t p = *slot;
        __atomic_store_n(&slot->header, HSA_PACKET_TYPE_INVALID, __ATOMIC_RELEASE);
        if (is_traced(&p)) slot->completion_signal = watch_kernel(queue, &p, p.completion_signal);
        __atomic_store_n(&slot->header, p.header, __ATOMIC_RELEASE);
    }
    if (queue->published != first) real_store_write_index(hsa, queue->published), real_store_signal(signal, queue->published - 1);
    pthread_mutex_unlock(&queue->lock);
}

// From a gfx90a kernel's descriptor, whose words 11 and 12 count registers in blocks.
static struct registers registers_of(uint64_t object) {
    hsa_ven_amd_loader_1_01_pfn_t loader;
    hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader);
    const uint32_t *words;
    if (loader.hsa_ven_amd_loader_query_host_address((void *)object, (const void **)&words)) return (struct registers){0};
    uint32_t vector = 4 * (1 + (words[11] & 63)), both = 8 * (1 + (words[12] & 63));
    return (struct registers){16 * (1 + (words[12] >> 7 & 7)), vector, both - vector};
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
    sdk_add_symbol(executable.handle, name, object, registers_of(object));
    free(name);
    return (void)unused, HSA_STATUS_SUCCESS;
}

static hsa_status_t add_code_object(hsa_executable_t executable, hsa_loaded_code_object_t object, void *table) {
    hsa_ven_amd_loader_1_01_pfn_t *loader = table;
    uint64_t start = 0, bytes = 0;
    loader->hsa_ven_amd_loader_loaded_code_object_get_info(object, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE, &start);
    loader->hsa_ven_amd_loader_loaded_code_object_get_info(object, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE, &bytes);
    sdk_add_code_object(executable.handle, (void *)start, bytes);
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t freeze(hsa_executable_t executable, const char *options) {
    hsa_status_t status = real_freeze(executable, options);
    if (status != HSA_STATUS_SUCCESS) return status;
    hsa_ven_amd_loader_1_01_pfn_t loader;
    hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader);
    loader.hsa_ven_amd_loader_executable_iterate_loaded_code_objects(executable, add_code_object, &loader);
    return hsa_executable_iterate_symbols(executable, add_symbol, NULL);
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
    const char *choice = getenv("ROCPROFILER_QUEUE_INTERPOSITION");
    interposes = VERSION >= 10302 && !(choice && strcmp(choice, "0") == 0);
    real_create = interposes ? core[7] : amd[37], intercept = amd[38], core[7] = create_queue;
    if (interposes) {
        real_destroy = core[9], core[9] = destroy_queue;
        core[13] = core[14] = load_write_index, real_store_write_index = core[16];
        core[21] = core[22] = core[23] = core[24] = add_write_index;
        real_store_signal = core[42], core[41] = core[42] = store_signal;
    }
    real_freeze = core[86], core[86] = freeze;
    real_copy = amd[15], amd[15] = copy;
    real_copy_on_engine = amd[16], amd[16] = copy_on_engine;
    sdk_offer_table(HSA_TABLE, table);
    return hsa_amd_profiling_async_copy_enable(true);
}
