// Streams and events.
#include "hip.h"

enum { DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM, NON_BLOCKING = 1 };

// `done_ns` is never freed, as the event may be destroyed before it happens.
struct event { struct point point; struct capture *capture; struct nodes captured; uint64_t *done_ns; };

static struct stream *default_streams[MAX_GPUS + 1];
static _Thread_local struct stream *thread_streams[MAX_GPUS + 1];
static pthread_key_t at_thread_exit;

struct stream *new_stream(uint32_t node, bool is_blocking) {
    static uint32_t made[MAX_GPUS + 1];
    struct stream *stream = malloc(sizeof *stream);
    *stream = (struct stream){.next = streams, .node = node, .index = made[node]++, .is_blocking = is_blocking};
    return streams = stream;
}

void destroy_stream(struct stream *stream) {
    finish(stream);
    struct stream **link = &streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
}

static void destroy_thread_streams(void *unused) {
    (void)unused;
    pthread_mutex_lock(&lock);
    for (int node = 0; node <= MAX_GPUS; node++)
        if (thread_streams[node]) destroy_stream(thread_streams[node]), thread_streams[node] = NULL;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&at_thread_exit, destroy_thread_streams); }

struct stream *stream_of(void *handle) {
    if (WORD(handle) <= PER_THREAD_STREAM) {
        bool is_own = WORD(handle) == PER_THREAD_STREAM;
        struct stream **stream = &(is_own ? thread_streams : default_streams)[current_node()];
        if (is_own) pthread_setspecific(at_thread_exit, stream);
        return *stream ? *stream : (*stream = new_stream(current_node(), true));
    }
    struct stream *stream = streams;
    while (stream && stream != handle) stream = stream->next;
    return stream;
}

void take_turn(struct stream *stream) {
    struct stream *default_stream = default_streams[stream->node];
    for (struct stream *other = streams; other && stream->is_blocking; other = other->next) {
        bool is_rival = other->is_blocking && other->node == stream->node && (other == default_stream) != (stream == default_stream);
        if (is_rival && !has_passed(end_of(other))) enqueue(stream, (struct work){.kind = EMPTY}, end_of(other));
    }
}

int submit(void *handle, struct work work) {
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    if (stream->capture) return capture_work(stream, work), 0;
    take_turn(stream);
    enqueue(stream, work, NOW);
    return 0;
}

static struct point ask_for_report(struct stream *stream) {
    return stream->since_report ? enqueue(stream, (struct work){.kind = EMPTY, .reports = true}, NOW) : end_of(stream);
}

void finish(struct stream *stream) { wait_until(ask_for_report(stream)); }

void finish_device(uint32_t node) {
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->node == node) finish(stream);
}

THROUGH_TABLE(66, hipDeviceSynchronize, (void), ()) {
    ENTER(hipDeviceSynchronize, 0);
    if (capture_forbids_blocking_call()) return fail(CAPTURE_UNSUPPORTED);
    return finish_device(current_node()), 0;
}

int hipStreamCreateWithFlags(struct stream **stream, unsigned flags) {
    ENTER(hipStreamCreateWithFlags, WORD(stream), 0, flags);
    return *stream = new_stream(current_node(), flags != NON_BLOCKING), 0;
}

THROUGH_TABLE(337, hipStreamDestroy, (void *handle), (handle)) {
    ENTER(hipStreamDestroy, WORD(handle));
    if (WORD(handle) <= PER_THREAD_STREAM) return fail(INVALID_HANDLE);
    if (!stream_of(handle)) return fail(DESTROYED);
    return destroy_stream(handle), 0;
}

int hipStreamGetFlags(void *handle, unsigned *flags) {
    ENTER(hipStreamGetFlags, WORD(handle), WORD(flags));
    struct stream *stream = handle ? stream_of(handle) : NULL;
    if (!stream) return fail(handle ? DESTROYED : INVALID_VALUE);
    return *flags = stream->is_blocking ? 0 : NON_BLOCKING, 0;
}

int hipGetStreamDeviceId(void *handle) {
    start();
    pthread_mutex_lock(&lock);
    struct stream *stream = stream_of(handle);
    pthread_mutex_unlock(&lock);
    return stream ? ordinal_of(stream->node) : -1;
}

// What a query and a wait begin with. Returns HIP's status.
static int prepare_wait(void *handle, struct stream **stream) {
    if (!(*stream = stream_of(handle))) return fail(DESTROYED);
    if (WORD(handle) <= LEGACY_STREAM) return 0;
    return capture_forbids_waiting_for(*stream) ? fail(CAPTURE_UNSUPPORTED) : 0;
}

int hipStreamQuery(void *handle) {
    ENTER(hipStreamQuery, WORD(handle));
    struct stream *stream;
    int status = prepare_wait(handle, &stream);
    if (status) return status;
    if (WORD(handle) == DEFAULT_STREAM) take_turn(stream);
    return has_passed(stream->is_last_an_event ? end_of(stream) : ask_for_report(stream)) ? 0 : fail(NOT_READY);
}

static int synchronize(void *handle) {
    struct stream *stream;
    int status = prepare_wait(handle, &stream);
    if (status) return status;
    if (WORD(handle) <= LEGACY_STREAM) take_turn(stream);
    return finish(stream), 0;
}

THROUGH_TABLE(346, hipStreamSynchronize, (void *handle), (handle)) {
    ENTER(hipStreamSynchronize, WORD(handle));
    return synchronize(handle);
}

THROUGH_TABLE(412, hipStreamSynchronize_spt, (void *handle), (handle)) {
    ENTER(hipStreamSynchronize, WORD(handle));
    return synchronize(WORD(handle) <= LEGACY_STREAM ? (void *)PER_THREAD_STREAM : handle);
}

int hipLaunchHostFunc(void *handle, void (*function)(void *), void *argument) {
    ENTER(hipLaunchHostFunc, WORD(handle), WORD(function), WORD(argument));
    return submit(handle, (struct work){.kind = HOST_FUNCTION, .function = function, .argument = argument});
}

int hipEventCreateWithFlags(struct event **event, unsigned flags) {
    ENTER(hipEventCreateWithFlags, WORD(event), 0, flags);
    return *event = calloc(1, sizeof **event), 0;
}

int hipEventDestroy(struct event *event) {
    ENTER(hipEventDestroy, WORD(event));
    return free(event->captured.at), free(event), 0;
}

int hipEventRecord(struct event *event, void *handle) {
    ENTER(hipEventRecord, WORD(event), WORD(handle));
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    free(event->captured.at);
    *event = (struct event){.capture = stream->capture, .captured = copy_nodes(stream->last_captured)};
    if (stream->capture) return 0;
    take_turn(stream);
    event->done_ns = calloc(1, sizeof *event->done_ns);
    event->point = enqueue(stream, (struct work){.kind = EMPTY, .done_ns = event->done_ns}, NOW);
    stream->is_last_an_event = true;
    return 0;
}

int hipEventQuery(struct event *event) {
    ENTER(hipEventQuery, WORD(event));
    return has_passed(event->point) ? 0 : fail(NOT_READY);
}

THROUGH_TABLE(82, hipEventSynchronize, (struct event *event), (event)) {
    ENTER(hipEventSynchronize, WORD(event));
    return wait_until(event->point), 0;
}

int hipEventElapsedTime(float *ms, struct event *start, struct event *stop) {
    ENTER(hipEventElapsedTime, WORD(ms), 0, WORD(start), WORD(stop));
    if (!start->done_ns || !stop->done_ns) return fail(INVALID_HANDLE);
    if (!has_passed(start->point) || !has_passed(stop->point)) return fail(NOT_READY);
    return *ms = (int64_t)(*stop->done_ns - *start->done_ns) / 1e6, 0;
}

int hipStreamWaitEvent(void *handle, struct event *event, unsigned flags) {
    ENTER(hipStreamWaitEvent, WORD(handle), WORD(event), flags);
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(INVALID_HANDLE);
    if (is_open(event->capture)) return join_capture(stream, event->capture, event->captured), 0;
    if (!has_passed(event->point)) enqueue(stream, (struct work){.kind = EMPTY}, event->point);
    return 0;
}
