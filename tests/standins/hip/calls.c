// What every call of HIP's goes through: starting up, roctracer's callbacks and the last error.
#include "hip.h"

enum { HIP_API = 3, VERSION = 60342134 };

struct table table = {.bytes = sizeof table};
int (*_Atomic roctracer)(uint32_t, uint32_t, void *);
_Thread_local uint64_t correlation_id;
bool replays_packets;

static _Thread_local int last_error, device;
static uint32_t nodes[MAX_GPUS];
static int device_count;

static void start_once(void) {
    standin_register("hip", &table);
    hsa_init();
    const char *visible = getenv("HIP_VISIBLE_DEVICES"), *packets = getenv("DEBUG_CLR_GRAPH_PACKET_CAPTURE");
    device_count = standin_visible_gpus(visible ? visible : getenv("CUDA_VISIBLE_DEVICES"), nodes);
    replays_packets = !packets || strcmp(packets, "0") != 0;
    start_gpu();
}

void start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
}

void enter(struct call *call, uint32_t id, const uint64_t *arguments, size_t bytes) {
    start();
    __typeof__(&*roctracer) tracer = roctracer;
    call->id = id, call->enter = call->exit = NULL;
    if ((call->is_traced = tracer && tracer(HIP_API, id, call) == 0)) {
        correlation_id = call->correlation_id;
        memcpy(call->arguments, arguments, bytes);
        if (call->enter) call->enter(id, call);
    }
    last_error = 0;
    pthread_mutex_lock(&lock);
}

void leave(struct call *call) {
    pthread_mutex_unlock(&lock);
    if (call->exit) call->exit(call->id, call);
    if (call->is_traced) correlation_id = 0;
}

int fail(int status) { return last_error = status; }
uint32_t current_node(void) { return nodes[device]; }

uint32_t node_with(int ordinal) { return ordinal >= 0 && ordinal < device_count ? nodes[ordinal] : 0; }

int ordinal_of(uint32_t node) {
    int ordinal = device_count - 1;
    while (ordinal >= 0 && nodes[ordinal] != node) ordinal--;
    return ordinal;
}

void hipRegisterTracerCallback(int (*function)(uint32_t, uint32_t, void *)) { roctracer = function; }

const char *hipApiName(uint32_t id) {
#define AS_TEXT(name) #name,
    static const char *const names[] = {"unknown", CALLS(AS_TEXT)};
    return names[id < CALL_COUNT ? id : NO_CALL];
}

int hipRuntimeGetVersion(int *version) { return start(), *version = VERSION, 0; }
int hipPeekAtLastError(void) { return start(), last_error; }

int hipGetLastError(void) {
    int error = hipPeekAtLastError();
    return last_error = 0, error;
}

int hipDriverGetVersion(int *version) {
    ENTER(hipDriverGetVersion, WORD(version));
    return *version = VERSION, 0;
}

int hipInit(unsigned flags) {
    ENTER(hipInit, flags);
    return device_count ? 0 : fail(NO_DEVICE);
}

int hipGetDeviceCount(int *count) {
    ENTER(hipGetDeviceCount, WORD(count));
    return (*count = device_count) ? 0 : fail(NO_DEVICE);
}

int hipGetDevice(int *ordinal) {
    ENTER(hipGetDevice, WORD(ordinal));
    return *ordinal = device, 0;
}

int hipSetDevice(int ordinal) {
    ENTER(hipSetDevice, ordinal);
    if (ordinal < 0 || ordinal >= device_count) return fail(INVALID_DEVICE);
    return device = ordinal, 0;
}
