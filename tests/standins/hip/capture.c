// Stream captures, and the calls that they forbid.
#include "hip.h"

enum mode { GLOBAL, THREAD_LOCAL, RELAXED };
enum status { ENDED, ACTIVE, INVALIDATED };

// Never freed, as events refer to it.
struct capture { struct graph *graph; struct stream *origin; pthread_t thread; enum mode mode; enum status status; };

static _Thread_local enum mode thread_mode;

bool is_open(const struct capture *capture) { return capture && capture->status != ENDED; }

void capture_work(struct stream *stream, struct work work) {
    struct node *node = add_node(stream->capture->graph, stream->last_captured, work);
    stream->last_captured.count = 0;
    push_node(&stream->last_captured, node);
}

void join_capture(struct stream *stream, struct capture *capture, struct nodes after) {
    stream->capture = capture;
    for (size_t i = 0; i < after.count; i++) push_node(&stream->last_captured, after.at[i]);
}

static bool invalidate(bool (*is_disturbed)(const struct capture *)) {
    bool any = false;
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->capture && is_disturbed(stream->capture)) stream->capture->status = INVALIDATED, any = true;
    return any;
}

static bool is_own_and_strict(const struct capture *capture) {
    return capture->mode != RELAXED && pthread_equal(capture->thread, pthread_self());
}
static bool is_global_or_own(const struct capture *capture) { return capture->mode == GLOBAL || is_own_and_strict(capture); }

bool capture_forbids_waiting_for(struct stream *stream) {
    if (stream->capture) return stream->capture->status = INVALIDATED, true;
    return thread_mode != RELAXED && invalidate(is_global_or_own);
}

bool capture_forbids_unsafe_call(void) {
    return thread_mode != RELAXED && invalidate(thread_mode == GLOBAL ? is_global_or_own : is_own_and_strict);
}

bool capture_forbids_blocking_call(void) { return invalidate(is_open); }

int hipThreadExchangeStreamCaptureMode(enum mode *mode) {
    ENTER(hipThreadExchangeStreamCaptureMode, WORD(mode));
    enum mode before = thread_mode;
    return thread_mode = *mode, *mode = before, 0;
}

int hipStreamIsCapturing(void *handle, enum status *status) {
    ENTER(hipStreamIsCapturing, WORD(handle), WORD(status));
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    return *status = stream->capture ? stream->capture->status : ENDED, 0;
}

int hipStreamGetCaptureInfo_v2(void *handle, enum status *status, uint64_t *id, struct graph **graph, struct node ***last,
                               size_t *count) {
    ENTER(hipStreamGetCaptureInfo_v2, WORD(handle), WORD(status));
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    if ((*status = stream->capture ? stream->capture->status : ENDED) != ACTIVE) return 0;
    *id = WORD(stream->capture), *graph = stream->capture->graph;
    return *last = stream->last_captured.at, *count = stream->last_captured.count, 0;
}

THROUGH_TABLE(333, hipStreamBeginCapture, (void *handle, enum mode mode), (handle, mode)) {
    ENTER(hipStreamBeginCapture, WORD(handle), mode);
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    if (stream == stream_of(NULL)) return fail(CAPTURE_UNSUPPORTED);
    if (mode > RELAXED) return fail(INVALID_VALUE);
    if (stream->capture) return fail(ILLEGAL_STATE);
    stream->capture = malloc(sizeof *stream->capture);
    *stream->capture = (struct capture){calloc(1, sizeof(struct graph)), stream, pthread_self(), mode, ACTIVE};
    return 0;
}

// Whether every node leads to one of `last`.
static bool is_joined(const struct graph *graph, struct nodes last) {
    bool *is_followed = calloc(graph->nodes.count + 1, sizeof(bool)), all = true;
    for (size_t i = 0; i < last.count; i++) is_followed[last.at[i]->index] = true;
    for (size_t i = graph->nodes.count; i--;) {
        struct nodes after = graph->nodes.at[i]->after;
        for (size_t j = 0; j < after.count; j++) is_followed[after.at[j]->index] = true;
        all &= is_followed[i];
    }
    return free(is_followed), all;
}

THROUGH_TABLE(338, hipStreamEndCapture, (void *handle, struct graph **graph), (handle, graph)) {
    ENTER(hipStreamEndCapture, WORD(handle), WORD(graph));
    struct stream *origin = stream_of(handle);
    if (!origin) return fail(DESTROYED);
    struct capture *capture = origin->capture;
    if (!capture) return fail(ILLEGAL_STATE);
    if (capture->origin != origin) return fail(CAPTURE_UNMATCHED);
    if (capture->mode != RELAXED && !is_own_and_strict(capture)) return fail(CAPTURE_WRONG_THREAD);
    int status = capture->status == INVALIDATED ? CAPTURE_INVALIDATED : is_joined(capture->graph, origin->last_captured) ? 0 : CAPTURE_UNJOINED;
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->capture == capture) stream->capture = NULL, stream->last_captured.count = 0;
    capture->status = ENDED;
    *graph = status ? NULL : capture->graph;
    return fail(status);
}
