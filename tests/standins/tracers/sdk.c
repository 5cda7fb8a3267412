// Stands in for librocprofiler-sdk: its API and its callbacks. A back end supplies the records (sdk.h).
// -DVERSION=400 gives the layouts of SDK 0.4. It aborts where the SDK of ROCm 7.13 and later does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "faults.h"
#include "sdk.h"

enum { CODE_OBJECT = 10, DISPATCH_CALLBACK = 12, COPY_CALLBACK = 13, MAX_CONTEXTS = 256, MAX_SYMBOLS = 4096, ERROR = 1, LOCKED = 16 };
enum { NODES = 16, MAX_TABLE_CALLBACKS = 8 };

struct symbol { uint64_t size, id, code_object; char *name; uint64_t object, sizes[2]; struct registers registers; uint64_t rest[2]; };
struct code_object { uint64_t size, id, unread[6]; uint32_t storage; const void *start; uint64_t bytes; };
struct event { uint64_t context, thread, id[VERSION >= 10000 ? 3 : 2]; uint32_t kind, operation, phase; void *payload; };
struct agent { uint64_t size, id; uint32_t type; char middle[228]; const char *name, *other_names[3]; uint32_t sysfs_node, node; char rest[24]; };
_Static_assert(sizeof(struct agent) == 312, "an agent");
struct client { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *data; };

static struct client client;
static atomic_int state;  // 0 before, -1 during and 1 after configuration; 2 during and 3 after finalisation
static atomic_bool is_started[MAX_CONTEXTS];
static uint64_t contexts, context_of[DISPATCH + 1], names_context;
static void (*on_symbol)(struct event, void *, void *), *on_symbol_data;
static int (*on_request)(uint64_t, uint64_t, uint32_t, uint32_t, uint64_t, uint64_t *, void *);
static void (*on_work[DISPATCH + 1])(struct event, void *, void *), *on_work_data[DISPATCH + 1], *on_request_data;
static struct { void (*call)(int, uint64_t, uint64_t, void **, uint64_t, void *), *data; int tables; } on_table[MAX_TABLE_CALLBACKS];
static int table_callbacks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct symbol symbols[MAX_SYMBOLS];
static atomic_size_t symbol_count, in_flight;
static _Atomic uint64_t last_id;

static void fatal(const char *why) { fprintf(stderr, "stand-in: %s\n", why), abort(); }

// The real one sets up its logging as it is loaded.
__attribute__((constructor)) static void set_up_logging(void) {
    const char *level = getenv("ROCPROFILER_LOG_LEVEL");
    if (level && strcmp(level, "debug") == 0) fatal("unknown log level");
    setenv("GLOG_minloglevel", "1", 1);
    setenv("GLOG_v", "0", 1);
}

// Where a visibility variable lists the GPU: -1 if it does not, and -2 if the variable is unset or empty.
static int place_in(const char *variable, int gpu) {
    const char *item = getenv(variable);
    if (!item || !*item) return -2;
    for (int place = 0; *(item += strspn(item, ", ")); place++) {
        size_t length = strcspn(item, ", ");
        bool is_number = strspn(item, "0123456789") == length;
        if (is_number && atoi(item) == gpu) return place;
        if (!is_number && (length <= 4 || strncmp(item, "GPU-", 4) != 0)) fatal("a visibility variable has an odd item");
        item += length;
    }
    return -1;
}

static void check_visibility(void) {
    static const char *variables[] = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"};
    const char *gpus = getenv("SIMGPU_COUNT");
    for (int gpu = 0; gpu < (gpus ? atoi(gpus) : 1); gpu++) {
        int for_hsa = place_in("ROCR_VISIBLE_DEVICES", gpu), shown = 0, hidden = 0;
        for (int i = 0; i < 3; i++) {
            int place = place_in(variables[i], for_hsa >= 0 ? for_hsa : gpu);
            shown += place >= 0, hidden += place == -1;
        }
        if (shown && hidden) fatal("the visibility variables disagree");
    }
}

// A payload is the record from its start time on, behind its own size. With 0 for that it is unreadable.
static void call_back(const struct record *record, uint32_t phase, bool is_readable) {
    bool is_copy = record->kind == COPY;
    uint64_t payload[19] = {!is_readable ? 0 : !is_copy ? 152 : VERSION >= 10000 ? 64 : 48};
    memcpy(&payload[1], &record->start, sizeof payload - 8);
    struct event event = {.thread = record->thread, .id = {record->id, record->external_id}, .phase = phase, .payload = payload,
                          .kind = is_copy ? COPY_CALLBACK : DISPATCH_CALLBACK, .operation = is_copy ? record->operation : 2};
    on_work[record->kind](event, &(uint64_t){0}, on_work_data[record->kind]);
}

// Before 1.3 the real one goes on tracing while it finalises.
bool sdk_is_traced(int kind) { return (state == 1 || (state == 2 && VERSION < 10300)) && is_started[context_of[kind]]; }

void sdk_begin(struct record *record) {
    record->id = ++last_id, record->thread = gettid();
    on_request(record->thread, 0, record->kind, record->operation, record->id, &record->external_id, on_request_data);
    if (record->kind == COPY) call_back(record, 1, true);
    in_flight++;
}

void sdk_finish(struct record *record) {
    const char *name = record->kind == DISPATCH && record->dispatch.kernel ? symbols[record->dispatch.kernel - 1].name : "";
    if (is_named(name, "nameless")) record->dispatch.kernel = 0;
    if (is_named(name, "dropped")) call_back(record, 0, false);
    if (spoil(name, &record->external_id, &record->start, &record->end)) call_back(record, record->kind == COPY ? 2 : 0, true);
    in_flight--;
}

void sdk_add_code_object(uint64_t id, const void *start, uint64_t bytes) {
    struct code_object code_object = {sizeof code_object, id, {0}, 2, start, bytes};
    struct event event = {.kind = CODE_OBJECT, .operation = 1, .phase = 1, .payload = &code_object};
    if (is_started[names_context]) on_symbol(event, &(uint64_t){0}, on_symbol_data);
}

void sdk_add_symbol(uint64_t code_object, const char *name, uint64_t object, struct registers registers) {
    pthread_mutex_lock(&lock);
    if (symbol_count == MAX_SYMBOLS) abort();
    struct symbol *symbol = &symbols[symbol_count];
    *symbol = (struct symbol){VERSION >= 10000 ? 88 : 72, symbol_count + 1, code_object, strdup(name), object, .registers = registers};
    symbol_count++;
    pthread_mutex_unlock(&lock);
    struct event event = {.kind = CODE_OBJECT, .operation = 2, .phase = 1, .payload = symbol};
    if (is_started[names_context]) on_symbol(event, &(uint64_t){0}, on_symbol_data);
}

uint64_t sdk_kernel_id(uint64_t object) {
    uint64_t kernel = symbol_count;
    while (kernel && symbols[kernel - 1].object != object) kernel--;
    return kernel;
}

void sdk_offer_table(int kind, void *table) {
    for (int i = 0; i < table_callbacks; i++)
        if (on_table[i].tables & kind) on_table[i].call(kind, 0, 0, &table, 1, on_table[i].data);
}

int rocprofiler_at_intercept_table_registration(void *callback, int tables, void *data) {
    if (state > 0 || table_callbacks == MAX_TABLE_CALLBACKS) return LOCKED;
    return on_table[table_callbacks++] = (__typeof__(*on_table)){callback, data, tables}, 0;
}

int rocprofiler_is_initialized(int *status) { return *status = state, 0; }

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = VERSION / 10000, *minor = VERSION / 100 % 100, *patch = VERSION % 100, 0;
}

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t n) {
    static bool has_hsa;
    if (strcmp(name, "hip") == 0) sdk_offer_table(HIP_TABLE, tables[0]);
    if (strcmp(name, "hsa") != 0) return (void)version, (void)n, 0;
    if (has_hsa) fatal(instance == 0 ? "HSA's first instance was announced twice" : "HSA was started again");
    has_hsa = true;
    setenv("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "0", 0);
    if (state == 1 && on_request) return sdk_attach(tables[0]);
    return sdk_offer_table(HSA_TABLE, tables[0]), 0;
}

static void finalize(void) {
    state = 2;
    while (in_flight) usleep(1000);
    uint64_t last_finished = last_id;
    usleep(2000);
    if (VERSION < 10300 && last_id != last_finished) fatal("a correlation id is open at exit");
    state = 3;
    if (client.finalize) client.finalize(client.data);
}

// Like the real one's worker, it has the signal mask of the thread that started it.
static void *sleep_for_ever(void *unused) {
    while (true) pause();
    return unused;
}

int rocprofiler_force_configure(struct client *(*configure)(uint32_t, const char *, uint32_t, void *)) {
    if (state != 0 || fails(__func__)) return LOCKED;
    state = -1;
    Dl_info library;
    setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
    if (dladdr(&client, &library)) setenv("ROCPROFILER_REGISTER_LIBRARY", library.dli_fname, 0);
    check_visibility();
    pthread_t worker;
    if (pthread_create(&worker, NULL, sleep_for_ever, NULL) == 0) pthread_detach(worker);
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

int rocprofiler_configure_callback_tracing_service(uint64_t context, uint32_t kind, uint32_t *operations, size_t n,
                                                   void *callback, void *data) {
    ONLY_WHILE_CONFIGURING;
    if ((kind == DISPATCH_CALLBACK && n == 1 && operations[0] == 2) || (kind == COPY_CALLBACK && !n && !operations)) {
        int traced = kind == COPY_CALLBACK ? COPY : DISPATCH;
        return context_of[traced] = context, on_work[traced] = callback, on_work_data[traced] = data, 0;
    }
    if (kind != CODE_OBJECT || (n && operations[n - 1] != 2)) return ERROR;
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
        agents[node] = (struct agent){.size = VERSION >= 10000 ? 312 : 296, .id = AGENT_BASE + node, .type = node ? 2 : 1, .node = node,
                                      .name = node ? "gfx90a" : "CPU"};
        pointers[node] = &agents[node];
    }
    return version != 1 || size > agents[0].size ? ERROR : callback(version, pointers, NODES, data);
}

// From 1.3 the real one can hang a queue if it is switched while that is in use.
static bool switch_to(uint64_t context, bool starts) {
    if (VERSION >= 10300 && state == 1) fatal("switched while running");
    return atomic_exchange(&is_started[context], starts);
}
int rocprofiler_start_context(uint64_t context) { return switch_to(context, true), 0; }
int rocprofiler_stop_context(uint64_t context) { return switch_to(context, false) ? 0 : 2; }

const char *rocprofiler_get_status_string(int status) {
    return status == LOCKED ? "the configuration is locked" : "the stand-in refused";
}
