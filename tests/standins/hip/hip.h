// What the files of the stand-in HIP share. One lock guards all of it; `ENTER` takes it.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "hsa.h"

enum error {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401, NOT_READY = 600, DESTROYED = 709, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
    CAPTURE_UNMATCHED = 903, CAPTURE_UNJOINED = 904, CAPTURE_IMPLICIT = 906, CAPTURE_WRONG_THREAD = 908,
    UPDATE_FAILED = 910,
};

// These are also HIP's numbers for the types of graph nodes.
enum kind { KERNEL, COPY, FILL, HOST_FUNCTION, CHILD_GRAPH, EMPTY };

// What a command on a stream, or a node of a graph, does.
struct work {
    enum kind kind;
    const char *kernel;  // its symbol, whose address is also its handle
    uint32_t groups[3], workgroup[3], lds_bytes;
    const void *to, *from;
    size_t bytes;
    void (*function)(void *), *argument;
    struct graph *child;
    uint64_t *done_ns;  // where an event keeps the time at which it happened
    bool is_packet;  // a kernel that a graph replays as a ready-made packet
    bool is_marker;  // an EMPTY command that roctracer is told of
    bool reports;    // when it is done, roctracer is told of the stream's work up to it
};

// The moment at which a stream has done that many commands.
struct point { struct stream *stream; uint64_t position; };

struct nodes { struct node **at; size_t count; };
struct node { struct work work; struct nodes after; size_t index; const struct node *original; bool is_disabled; };
struct graph { struct nodes nodes; };

struct commands { struct command *first, *last; };

// Never freed, so that a point stays valid.
struct stream {
    struct stream *next;
    uint32_t node, index, last_copy_type;
    bool is_blocking, is_last_an_event;
    struct commands queued, unreported;
    uint64_t position, done, done_ns, since_report;
    struct capture *capture;
    struct nodes last_captured;
};

#define CALLS(X)                                                                                                       \
    X(hipInit) X(hipSetDevice) X(hipGetDevice) X(hipGetDeviceCount) X(hipDeviceSynchronize) X(hipModuleLoadData)       \
    X(hipModuleGetFunction) X(hipModuleLaunchKernel) X(hipLaunchHostFunc) X(hipMalloc) X(hipHostMalloc) X(hipFree)     \
    X(hipMemcpy) X(hipMemcpyAsync) X(hipMemcpyWithStream) X(hipMemcpyHtoDAsync) X(hipMemsetAsync)                      \
    X(hipStreamCreateWithFlags) X(hipStreamDestroy) X(hipStreamGetFlags) X(hipStreamQuery) X(hipStreamSynchronize)     \
    X(hipStreamWaitEvent) X(hipEventCreateWithFlags) X(hipEventDestroy) X(hipEventRecord) X(hipEventQuery)             \
    X(hipEventSynchronize) X(hipStreamBeginCapture) X(hipStreamEndCapture) X(hipStreamIsCapturing)                     \
    X(hipThreadExchangeStreamCaptureMode) X(hipGraphCreate) X(hipGraphDestroy) X(hipGraphAddKernelNode)                \
    X(hipGraphAddMemsetNode) X(hipGraphAddMemcpyNode1D) X(hipGraphAddEmptyNode) X(hipGraphAddHostNode)                 \
    X(hipGraphAddChildGraphNode) X(hipGraphGetNodes) X(hipGraphNodeGetType) X(hipGraphChildGraphNodeGetGraph)          \
    X(hipGraphInstantiateWithFlags) X(hipGraphExecDestroy) X(hipGraphExecUpdate) X(hipGraphExecKernelNodeSetParams)    \
    X(hipGraphNodeSetEnabled) X(hipGraphNodeGetEnabled) X(hipGraphLaunch) X(hipGraphKernelNodeGetParams)                \
    X(hipGraphGetEdges) X(hipDriverGetVersion) X(hipGraphClone) X(hipStreamGetCaptureInfo_v2) X(hipMallocPitch)        \
    X(hipMemAllocPitch) X(hipMallocManaged) X(hipMallocAsync) X(hipMallocFromPoolAsync) X(hipDeviceGetDefaultMemPool)  \
    X(hipFreeAsync) X(hipHostFree) X(hipHostRegister) X(hipHostUnregister) X(hipMemCreate) X(hipMemRelease)            \
    X(hipMemAddressReserve) X(hipMemMap) X(hipMemUnmap) X(hipPointerGetAttributes) X(hipMemcpyDtoH) X(hipMemcpy2D)     \
    X(hipDeviceReset) X(hipEventElapsedTime) X(hipMalloc3D)
#define AS_ID(name) ID_##name,
enum { NO_CALL, CALLS(AS_ID) CALL_COUNT };

// What HIP keeps on its stack during a call, for roctracer.
struct call {
    uint64_t correlation_id;
    uint32_t phase;
    uint64_t arguments[188], unused[2];
    void (*enter)(uint32_t, struct call *), (*exit)(uint32_t, struct call *);
    uint32_t id;
    bool is_traced;
};

#pragma GCC visibility push(hidden)

// calls.c

// Begins a function of HIP's. The words are its arguments as roctracer shows them: most pointers to
// a result are followed by a spare word.
#define ENTER(name, ...)                                             \
    __attribute__((cleanup(leave))) struct call call;                \
    const uint64_t words[] = {__VA_ARGS__};                          \
    enter(&call, ID_##name, words, sizeof words)
#define WORD(pointer) ((uintptr_t)(pointer))
#define PAIR(low, high) ((low) | (uint64_t)(high) << 32)

// Defines a function that goes through that entry of HIP's table, where a tool may have put its own.
#define THROUGH_TABLE(index, name, parameters, arguments)                                          \
    static int own_##name parameters;                                                              \
    __attribute__((constructor)) static void list_##name(void) { table.entry[index] = own_##name; } \
    int name parameters { return start(), ((int(*) parameters)table.entry[index])arguments; }      \
    static int own_##name parameters

extern struct table { uint64_t bytes; void *entry[460]; } table;
extern int (*_Atomic roctracer)(uint32_t domain, uint32_t operation, void *data);
extern _Thread_local uint64_t correlation_id;
extern bool replays_packets;

void start(void);
void enter(struct call *call, uint32_t id, const uint64_t *arguments, size_t bytes);
void leave(struct call *call);
// Keeps `status` as the thread's last error, and returns it.
int fail(int status);
uint32_t current_node(void);
int ordinal_of(uint32_t node);
// 0 for an ordinal that no device has.
uint32_t node_with(int ordinal);

// gpu.c

extern pthread_mutex_t lock;
extern struct stream *streams;

void start_gpu(void);
// Queues `work`, to start no earlier than `after`. Returns the point at which it is done.
struct point enqueue(struct stream *stream, struct work work, struct point after);
bool has_passed(struct point point);
// Releases the lock meanwhile.
void wait_until(struct point point);
// Until the tracers have been told of all work that is due. Releases the lock meanwhile.
void wait_for_reports(void);
static inline struct point end_of(struct stream *stream) { return (struct point){stream, stream->position}; }
#define NOW ((struct point){0})

// allocations.c

// The device whose memory this is, or 0 for the host's.
uint32_t node_of(const void *address);
bool is_pageable(const void *address);

// streams.c

struct stream *new_stream(uint32_t node, bool is_blocking);
void destroy_stream(struct stream *stream);
// Null if the handle is not a stream's.
struct stream *stream_of(void *handle);
// Makes the default stream wait for the blocking ones, or a blocking one for the default one.
void take_turn(struct stream *stream);
// Queues `work`, or adds it to the stream's capture. Returns HIP's status.
int submit(void *handle, struct work work);
// Waits for the stream, and has its work reported.
void finish(struct stream *stream);
void finish_device(uint32_t node);

// capture.c

void capture_work(struct stream *stream, struct work work);
// Draws `stream` into `capture`, after those nodes.
void join_capture(struct stream *stream, struct capture *capture, struct nodes after);
bool is_open(const struct capture *capture);
// Each says whether a capture forbids the call, and if so spoils that capture.
bool capture_forbids_waiting_for(struct stream *stream);
bool capture_forbids_unsafe_call(void);
bool capture_forbids_blocking_call(void);

// graphs.c

void push_node(struct nodes *nodes, struct node *node);
struct nodes copy_nodes(struct nodes nodes);
struct node *add_node(struct graph *graph, struct nodes after, struct work work);
struct graph *clone_graph(const struct graph *graph);

struct kernel_params { uint32_t workgroup[3]; void *extra; const char *kernel; uint32_t groups[3]; void *arguments; uint32_t lds_bytes; };
struct work kernel_work(const struct kernel_params *params);

#pragma GCC visibility pop
