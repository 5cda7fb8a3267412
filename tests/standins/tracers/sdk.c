// Stands in for librocprofiler-sdk over the real HSA runtime. Like the real one, it intercepts queues
// and copies, and takes times from signals of its own. -DVERSION=400 gives the layouts of SDK 0.4.
#define _GNU_SOURCE
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "faults.h"

enum { COPY = 10, DISPATCH = 11, CODE_OBJECT = 10, CAPACITY = 1024, MOST = 256, ERROR = 1, LOCKED = 16 };
enum { AGENT_BASE = 7000, NODES = 16 };

struct record {
    uint64_t size;
    uint32_t kind, operation;
    uint64_t id, external_id, thread, start, end;
    union {
        struct { uint64_t size, agent, queue, kernel, id; uint32_t scratch, lds, workgroup[3], grid[3]; char padding[56]; } dispatch;
        struct { uint64_t to, from, bytes; } copy;
    };
};
_Static_assert(sizeof(struct record) == 184, "a dispatch record");

struct header { uint32_t category, kind; struct record *payload; };
struct symbol { uint64_t size, id, code_object; char *name; uint64_t object, rest[6]; };
struct event { uint64_t context, thread, id[VERSION >= 10000 ? 3 : 2]; uint32_t kind, operation, phase; void *payload; };
struct agent { uint64_t size, id; uint32_t type; char middle[260]; uint32_t sysfs_node, node; char rest[24]; };
_Static_assert(sizeof(struct agent) == 312, "an agent");
struct client { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *data; };

static struct client client;
static atomic_int state;  // 0 before, -1 during and 1 after configuration; 2 once finalised
static atomic_bool is_started[MOST];
static uint64_t contexts, context_of[DISPATCH + 1], names_context;
static void (*on_symbol)(struct event, void *, void *), *on_symbol_data;
static int (*on_request)(uint64_t, uint64_t, uint32_t, uint32_t, uint64_t, uint64_t *, void *);
static void (*on_records)(uint64_t, uint64_t, struct header **, size_t, void *, uint64_t);
static void *on_request_data, *on_records_data;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record records[CAPACITY];
static size_t count;
static uint64_t dropped;
static struct symbol symbols[MOST];
static atomic_size_t symbol_count, in_flight;

static void *deliver(void *unused) {
    static struct header headers[CAPACITY], *pointers[CAPACITY];
    for (size_t i = 0; i < count; i++) headers[i] = (struct header){1, records[i].kind, &records[i]}, pointers[i] = &headers[i];
    on_records(0, 0, pointers, count, on_records_data, dropped);
    count = 0;
    return unused;
}

static uint64_t id_of(hsa_agent_t agent) {
    uint32_t node = 0;
    hsa_agent_get_info(agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_DRIVER_NODE_ID, &node);
    return AGENT_BASE + node;
}

struct work { struct record record; hsa_agent_t agent; hsa_signal_t ours, theirs; };

static bool finished(hsa_signal_value_t value, void *argument) {
    struct work *work = argument;
    struct record *record = &work->record;
    const char *name = "";
    if (record->kind == DISPATCH) {
        hsa_amd_profiling_dispatch_time_t time = {0};
        hsa_amd_profiling_get_dispatch_time(work->agent, work->ours, &time);
        record->start = time.start, record->end = time.end;
        if (record->dispatch.kernel) name = symbols[record->dispatch.kernel - 1].name;
        if (is_named(name, "nameless")) record->dispatch.kernel = 0;
    } else {
        hsa_amd_profiling_async_copy_time_t time = {0};
        hsa_amd_profiling_get_async_copy_time(work->ours, &time);
        record->start = time.start, record->end = time.end;
        hsa_signal_subtract_screlease(work->theirs, 1);
    }
    pthread_mutex_lock(&lock);
    dropped += is_named(name, "dropped");
    if (spoil(name, &record->external_id, &record->start, &record->end)) records[count++] = *record;
    if (count == CAPACITY) on_another_thread(deliver, NULL);
    pthread_mutex_unlock(&lock);
    hsa_signal_destroy(work->ours);
    free(work);
    in_flight--;
    return (void)value, false;
}

// Returns the signal that the GPU is to lower.
static hsa_signal_t watch(struct work begun) {
    static _Atomic uint64_t last_id;
    struct work *work = malloc(sizeof *work);
    struct record *record = &begun.record;
    record->id = ++last_id, record->thread = gettid();
    on_request(record->thread, 0, record->kind, record->operation, record->id, &record->external_id, on_request_data);
    hsa_signal_create(1, 0, NULL, &begun.ours);
    *work = begun;
    in_flight++;
    hsa_amd_signal_async_handler(begun.ours, HSA_SIGNAL_CONDITION_LT, 1, finished, work);
    return begun.ours;
}

static bool is_traced(int kind) { return state == 1 && is_started[context_of[kind]]; }

struct queue { hsa_agent_t agent; uint64_t id; };

static void on_packets(const hsa_kernel_dispatch_packet_t *packets, uint64_t n, uint64_t index, struct queue *queue,
                       void (*write)(const void *, uint64_t)) {
    for (index = 0; index < n; index++) {
        hsa_kernel_dispatch_packet_t p = packets[index];
        hsa_barrier_and_packet_t after = {.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER};
        if ((p.header & 0xff) == HSA_PACKET_TYPE_KERNEL_DISPATCH && is_traced(DISPATCH)) {
            uint64_t kernel = symbol_count;
            while (kernel && symbols[kernel - 1].object != p.kernel_object) kernel--;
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
    static struct queue queues[MOST];
    static atomic_size_t made;
    hsa_status_t status = create_intercepted(agent, size, type, on_error, data, scratch, lds, out);
    if (status != HSA_STATUS_SUCCESS) return status;
    size_t n = made++ % MOST;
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
    pthread_mutex_lock(&lock);
    if (symbol_count == MOST) abort();
    struct symbol *symbol = &symbols[symbol_count];
    *symbol = (struct symbol){VERSION >= 10000 ? 88 : 72, symbol_count + 1, executable.handle, calloc(length + 1, 1), 0, {0}};
    hsa_executable_symbol_get_info(handle, HSA_EXECUTABLE_SYMBOL_INFO_NAME, symbol->name);
    hsa_executable_symbol_get_info(handle, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &symbol->object);
    symbol_count++;
    pthread_mutex_unlock(&lock);
    struct event event = {.kind = CODE_OBJECT, .operation = 2, .phase = 1, .payload = symbol};
    if (is_started[names_context]) on_symbol(event, &unused, on_symbol_data);
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t freeze(hsa_executable_t executable, const char *options) {
    hsa_status_t status = real_freeze(executable, options);
    return status != HSA_STATUS_SUCCESS ? status : hsa_executable_iterate_symbols(executable, add_symbol, NULL);
}

static hsa_signal_t watch_copy(hsa_agent_t to, hsa_agent_t from, size_t bytes, hsa_signal_t theirs) {
    if (!is_traced(COPY)) return theirs;
    uint32_t route = 1 + (id_of(to) != AGENT_BASE) + 2 * (id_of(from) != AGENT_BASE);
    return watch((struct work){.theirs = theirs, .record = {
        .size = VERSION >= 10000 ? 96 : 80, .kind = COPY, .operation = route, .copy = {id_of(to), id_of(from), bytes}}});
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

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t n) {
    // Each table has 16 bytes of version and then pointers. Their header is C++, so they go by position.
    struct table { uint64_t version[2]; void *entry[]; } *root = tables[0];
    if (state != 1 || strcmp(name, "hsa") != 0 || !on_request) return (void)version, (void)instance, (void)n, 0;
    void **core = ((struct table *)root->entry[0])->entry, **amd = ((struct table *)root->entry[1])->entry;
    create_intercepted = amd[37], intercept = amd[38], core[7] = create_queue;
    real_freeze = core[86], core[86] = freeze;
    real_copy = amd[15], amd[15] = copy;
    real_copy_on_engine = amd[16], amd[16] = copy_on_engine;
    return hsa_amd_profiling_async_copy_enable(true);
}

static void finalize(void) {
    state = 2;
    for (int waits = 0; in_flight && waits < 10000; waits++) usleep(1000);
    if (client.finalize) client.finalize(client.data);
    on_records = NULL;
}

int rocprofiler_force_configure(struct client *(*configure)(uint32_t, const char *, uint32_t, void *)) {
    if (state != 0 || fails(__func__)) return LOCKED;
    state = -1;
    uint64_t client_id[VERSION >= 10000 ? 3 : 2] = {0};
    struct client *result = configure(VERSION, "stand-in", 0, client_id);
    if (result) client = *result, client.initialize(NULL, client.data);
    state = 1;
    return atexit(finalize);
}

#define ONLY_WHILE_CONFIGURING if (state != -1) return LOCKED; if (fails(__func__)) return ERROR

int rocprofiler_create_context(uint64_t *context) {
    ONLY_WHILE_CONFIGURING;
    return *context = ++contexts, 0;
}

int rocprofiler_create_buffer(uint64_t context, size_t size, size_t watermark, uint32_t policy, void *callback, void *data,
                              uint64_t *buffer) {
    ONLY_WHILE_CONFIGURING;
    if (!context || watermark > size || policy != 2) return ERROR;
    return on_records = callback, on_records_data = data, *buffer = 1, 0;
}

int rocprofiler_configure_buffer_tracing_service(uint64_t context, uint32_t kind, void *operations, size_t n, uint64_t buffer) {
    ONLY_WHILE_CONFIGURING;
    if ((kind != COPY && kind != DISPATCH) || operations || n || buffer != 1) return ERROR;
    return context_of[kind] = context, 0;
}

int rocprofiler_configure_callback_tracing_service(uint64_t context, uint32_t kind, uint32_t *operations, size_t n,
                                                   void *callback, void *data) {
    ONLY_WHILE_CONFIGURING;
    if (kind != CODE_OBJECT || (n && operations[0] != 2)) return ERROR;
    return names_context = context, on_symbol = callback, on_symbol_data = data, 0;
}

int rocprofiler_configure_external_correlation_id_request_service(uint64_t context, uint32_t *kinds, size_t n,
                                                                  void *callback, void *data) {
    ONLY_WHILE_CONFIGURING;
    if (context != context_of[DISPATCH] || n != 2 || kinds[0] + kinds[1] != COPY + DISPATCH) return ERROR;
    return on_request = callback, on_request_data = data, 0;
}

int rocprofiler_query_available_agents(uint32_t version, int (*callback)(uint32_t, struct agent **, size_t, void *),
                                       size_t size, void *data) {
    struct agent agents[NODES], *pointers[NODES];
    for (uint32_t node = 0; node < NODES; node++) {
        agents[node] = (struct agent){.size = VERSION >= 10000 ? 312 : 296, .id = AGENT_BASE + node, .type = node ? 2 : 1, .node = node};
        pointers[node] = &agents[node];
    }
    return version != 1 || size > agents[0].size ? ERROR : callback(version, pointers, NODES, data);
}

// From 1.3 the real one can hang a queue if it is switched while that is in use.
static bool switch_to(uint64_t context, bool starts) {
    if (VERSION >= 10300 && state == 1) fputs("stand-in: switched while running\n", stderr), abort();
    return atomic_exchange(&is_started[context], starts);
}
int rocprofiler_start_context(uint64_t context) { return switch_to(context, true), 0; }
int rocprofiler_stop_context(uint64_t context) { return switch_to(context, false) ? 0 : 2; }

int rocprofiler_flush_buffer(uint64_t buffer) {
    if (!on_records) return fputs("stand-in: flushed after finalising\n", stderr), ERROR;
    pthread_mutex_lock(&lock);
    if (count) on_another_thread(deliver, NULL);
    pthread_mutex_unlock(&lock);
    return buffer != 1;
}

const char *rocprofiler_get_status_string(int status) {
    return status == LOCKED ? "the configuration is locked" : "the stand-in refused";
}
