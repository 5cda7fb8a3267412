// Stands in for libroctracer64 over the real HIP 6.3 or 7.2, which supplies every record.
// With STANDIN_FAIL=roctracer_op_string it knows no call by name.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <time.h>

#include "faults.h"

enum { HIP_OPS = 2, HIP_API = 3, OPS = 3, CALLS = 512, ERROR = -1, BAD_ARGUMENT = -3, CAPACITY = 4096 };

struct record {
    uint32_t domain, kind, op;
    uint64_t id, start, end, device, queue;
    char *kernel;  // or a size
};
_Static_assert(sizeof(struct record) == 64, "an activity record");

// What HIP keeps on its stack during a traced call.
struct call {
    uint64_t id;
    uint32_t phase;
    uint64_t arguments[188], unused[2];
    void (*enter)(uint32_t, struct call *), (*exit)(uint32_t, struct call *);
};
_Static_assert(__builtin_offsetof(struct call, enter) == 1536, "HIP's trace data");

struct properties {
    uint32_t mode;
    size_t size;
    void *allocate, *allocate_argument;
    void (*deliver)(const void *begin, const void *end, void *argument);
    void *argument;
};

struct pool {
    struct properties properties;
    pthread_mutex_t lock;
    size_t count;
    struct record records[CAPACITY];
};

typedef void (*callback)(uint32_t domain, uint32_t op, const void *data, void *argument);
static _Atomic callback callbacks[CALLS];
static void *_Atomic arguments[CALLS];
static struct pool *_Atomic pools[OPS], *_Atomic default_pool;
static atomic_bool is_stopped;

// As in the real one, HIP is looked for only once.
static void *hip(const char *symbol) {
    static void *library;
    static bool has_looked;
    if (!has_looked) library = dlopen("libamdhip64.so.6", RTLD_LAZY | RTLD_NOLOAD);
    if (!has_looked && !library) library = dlopen("libamdhip64.so.7", RTLD_LAZY | RTLD_NOLOAD);
    has_looked = true;
    return library ? dlsym(library, symbol) : NULL;
}

static void *deliver(void *argument) {
    struct pool *pool = argument;
    pool->properties.deliver(pool->records, pool->records + pool->count, pool->properties.argument);
    for (; pool->count; pool->count--)
        if (pool->records[pool->count - 1].op == 0) free(pool->records[pool->count - 1].kernel);
    return NULL;
}

static void store(struct pool *pool, struct record record) {
    if (record.op == 0) {
        if (!spoil(record.kernel, &record.id, &record.start, &record.end)) return;
        record.kernel = is_named(record.kernel, "nameless") ? NULL : strdup(record.kernel);
    }
    pthread_mutex_lock(&pool->lock);
    pool->records[pool->count++] = record;
    if (pool->count == CAPACITY) on_another_thread(deliver, pool);
    pthread_mutex_unlock(&pool->lock);
}

static void call_back(uint32_t op, struct call *call) {
    callback function = callbacks[op];
    if (function) function(HIP_API, op, call, arguments[op]);
    call->phase++;
}

// HIP asks with no data whether an operation is traced. 0 means yes. HIP 7.2 also passes 1 for
// data, to announce a record.
static int from_hip(uint32_t domain, uint32_t op, void *data) {
    static _Atomic uint64_t last_id;
    struct pool *pool = domain == HIP_OPS && op < OPS ? pools[op] : NULL;
    struct call *call = data;
    if (is_stopped) return -1;
    if (domain == HIP_API && op < CALLS && callbacks[op]) {
        if (call) call->id = ++last_id, call->phase = 0, call->enter = call->exit = call_back;
        return 0;
    }
    if (pool && (uintptr_t)data > 1) store(pool, *(struct record *)data);
    return pool ? 0 : -1;
}

static int engage(void) {
    bool is_needed = false;
    for (int op = 0; op < CALLS; op++) is_needed |= callbacks[op] || (op < OPS && pools[op]);
    void (*attach)(void *) = hip("hipRegisterTracerCallback");
    if (attach) attach(is_needed ? from_hip : NULL);
    return 0;
}

static int set_callbacks(uint32_t domain, uint32_t first, uint32_t end, callback function, void *argument) {
    if (domain != HIP_API || end > CALLS) return BAD_ARGUMENT;
    for (uint32_t op = first; op < end; op++) {
        arguments[op] = argument;
        callbacks[op] = function;
    }
    return engage();
}

static int set_pools(uint32_t domain, uint32_t first, uint32_t end, struct pool *pool) {
    if (domain != HIP_OPS || end > OPS) return BAD_ARGUMENT;
    for (uint32_t op = first; op < end; op++) pools[op] = pool;
    return engage();
}

int roctracer_enable_op_callback(uint32_t domain, uint32_t op, callback function, void *argument) {
    return fails(__func__) ? ERROR : set_callbacks(domain, op, op + 1, function, argument);
}
int roctracer_enable_domain_callback(uint32_t domain, callback function, void *argument) {
    return set_callbacks(domain, 0, CALLS, function, argument);
}
int roctracer_disable_op_callback(uint32_t domain, uint32_t op) { return set_callbacks(domain, op, op + 1, NULL, NULL); }
int roctracer_disable_domain_callback(uint32_t domain) { return set_callbacks(domain, 0, CALLS, NULL, NULL); }
int roctracer_enable_op_activity_expl(uint32_t domain, uint32_t op, struct pool *pool) { return set_pools(domain, op, op + 1, pool); }
int roctracer_enable_domain_activity_expl(uint32_t domain, struct pool *pool) { return set_pools(domain, 0, OPS, pool); }
int roctracer_disable_op_activity(uint32_t domain, uint32_t op) { return set_pools(domain, op, op + 1, NULL); }
int roctracer_disable_domain_activity(uint32_t domain) { return set_pools(domain, 0, OPS, NULL); }

int roctracer_open_pool_expl(const struct properties *properties, struct pool **out) {
    if (fails(__func__)) return ERROR;
    struct pool *pool = calloc(1, sizeof *pool);
    pool->properties = *properties;
    pthread_mutex_init(&pool->lock, NULL);
    if (out) *out = pool;
    else default_pool = pool;
    return 0;
}

struct pool *roctracer_default_pool_expl(struct pool *pool) {
    return pool ? atomic_exchange(&default_pool, pool) : default_pool;
}

int roctracer_flush_activity_expl(struct pool *pool) {
    pthread_mutex_lock(&pool->lock);
    if (pool->count) on_another_thread(deliver, pool);
    pthread_mutex_unlock(&pool->lock);
    return 0;
}

int roctracer_get_timestamp(uint64_t *ns) {
    struct timespec now;
    clock_gettime(getenv("STANDIN_WALL_CLOCK") ? CLOCK_REALTIME : CLOCK_BOOTTIME, &now);
    *ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    return 0;
}

const char *roctracer_op_string(uint32_t domain, uint32_t op, uint32_t kind) {
    const char *(*name)(uint32_t) = hip(domain == HIP_API ? "hipApiName" : "hipGetCmdName");
    return name && !fails(__func__) ? name(domain == HIP_API ? op : kind) : NULL;
}

void roctracer_stop(void) { is_stopped = true; }

const char *roctracer_error_string(void) { return "the stand-in was told to fail"; }
int roctracer_set_properties(uint32_t domain, void *properties) { return (void)domain, (void)properties, 0; }
