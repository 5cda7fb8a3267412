// Runs each stream's commands in order and in real time, logs them, and tells the tracers.
#include "hip.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

enum { NS_PER_ITEM = 10, COPY_BYTES_PER_ITEM = 100, HARDWARE_QUEUES = 4, MAX_UNREPORTED = 1000 };
enum { HIP_OPS = 2, OP_DISPATCH = 0, OP_COPY = 1, OP_BARRIER = 2 };
enum { TYPE_KERNEL = 0x11f0, TYPE_PACKET = 0x11f1, TYPE_READ = 0x11f3, TYPE_WRITE = 0x11f4, TYPE_MARKER = 0x11fe, TYPE_FILL = 0x1207 };

// roctracer's activity record.
struct record {
    uint32_t domain, type, op;
    uint64_t correlation_id, start_ns, end_ns, node, queue;
    union { const char *kernel; size_t bytes; };
};

struct command {
    struct command *next;
    struct work work;
    struct point after;
    struct tool_work shape;
    struct record record;
    void *of_tool;
    uint64_t ready_ns;
    bool is_traced, has_started;
};

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
struct stream *streams;

static pthread_cond_t queued = PTHREAD_COND_INITIALIZER, progressed = PTHREAD_COND_INITIALIZER, due = PTHREAD_COND_INITIALIZER;
static struct commands for_roctracer, for_tool;
static bool is_telling;
static int log_file = -1;

// HIP does these with kernels of its own.
static const char fill_kernel[] = "__amd_rocclr_fillBufferAligned", copy_kernel[] = "__amd_rocclr_copyBuffer";

static uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void append(struct commands *to, struct commands more) {
    if (!more.first) return;
    *(to->first ? &to->last->next : &to->first) = more.first;
    to->last = more.last, more.last->next = NULL;
}

static struct commands only(struct command *command) { return (struct commands){command, command}; }

static void spawn(void *(*body)(void *), void *argument) {
    // The program's signals are not for these threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument) != 0) abort();
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// The work as the GPU sees it.
static struct tool_work shape_of(const struct stream *stream, const struct work *work) {
    struct tool_work shape = {.is_kernel = true, .to_node = stream->node, .queue = 1 + stream->index % HARDWARE_QUEUES};
    if (work->kind == KERNEL) {
        for (int i = 0; i < 3; i++) shape.workgroup[i] = work->workgroup[i], shape.grid[i] = work->groups[i] * work->workgroup[i];
        shape.kernel = WORD(work->kernel), shape.lds_bytes = work->lds_bytes;
    } else if (work->kind == FILL || (node_of(work->from) && node_of(work->to))) {
        shape.kernel = WORD(work->kind == FILL ? fill_kernel : copy_kernel);
        for (int i = 0; i < 3; i++) shape.grid[i] = shape.workgroup[i] = i ? 1 : 256;
        shape.grid[0] *= 1 + work->bytes / 4096;
    } else {
        shape = (struct tool_work){.from_node = node_of(work->from), .to_node = node_of(work->to), .bytes = work->bytes};
    }
    return shape;
}

static uint64_t size_of(const struct tool_work *shape) {
    return shape->is_kernel ? (uint64_t)shape->grid[0] * shape->grid[1] * shape->grid[2] : shape->bytes;
}

static uint64_t duration_of(const struct tool_work *shape) {
    return NS_PER_ITEM * (shape->is_kernel ? size_of(shape) : (shape->bytes + COPY_BYTES_PER_ITEM - 1) / COPY_BYTES_PER_ITEM);
}

static struct record record_of(struct stream *stream, const struct work *work) {
    struct record record = {HIP_OPS, TYPE_MARKER, OP_BARRIER, correlation_id, 0, 0, stream->node, stream->index, {0}};
    if (work->kind == KERNEL) {
        record.op = OP_DISPATCH, record.type = work->is_packet ? TYPE_PACKET : TYPE_KERNEL, record.kernel = work->kernel;
    } else if (work->kind == FILL) {
        record.op = OP_COPY, record.type = TYPE_FILL, record.bytes = work->bytes;
    } else if (work->kind == COPY) {
        if (!node_of(work->from) || !node_of(work->to)) stream->last_copy_type = node_of(work->to) ? TYPE_WRITE : TYPE_READ;
        record.op = OP_COPY, record.type = stream->last_copy_type ? stream->last_copy_type : TYPE_READ;
        record.bytes = is_pageable(work->from) || is_pageable(work->to) ? work->bytes : 0;
    }
    return record;
}

struct point enqueue(struct stream *stream, struct work work, struct point after) {
    struct command *command = malloc(sizeof *command);
    work.reports |= work.is_marker || work.kind == HOST_FUNCTION || ++stream->since_report > MAX_UNREPORTED;
    if (work.reports) stream->since_report = 0;
    *command = (struct command){.work = work, .after = after, .record = record_of(stream, &work), .ready_ns = now_ns(CLOCK_BOOTTIME)};
    __typeof__(&*roctracer) tracer = roctracer;
    command->is_traced = (work.kind <= FILL || work.is_marker) && tracer && tracer(HIP_OPS, command->record.op, NULL) == 0;
    if (work.kind <= FILL) {
        command->shape = shape_of(stream, &work);
        if (standin_tool.queued) command->of_tool = standin_tool.queued(&command->shape);
    }
    if (!stream->queued.first) pthread_cond_signal(&queued);
    append(&stream->queued, only(command));
    stream->position++, stream->is_last_an_event = false;
    return end_of(stream);
}

bool has_passed(struct point point) { return !point.stream || point.stream->done >= point.position; }

void wait_until(struct point point) {
    while (!has_passed(point)) pthread_cond_wait(&progressed, &lock);
}

void wait_for_reports(void) {
    while (for_roctracer.first || is_telling) pthread_cond_wait(&progressed, &lock);
}

static bool call_host_function(int64_t value, void *argument) {
    const struct work *work = argument;
    return (void)value, work->function(work->argument), false;
}

static void *run_host_function(void *argument) {
    struct command *command = argument;
    // As in HIP, it is a handler of HSA's, so the crate's guard of those has a part in it.
    hsa_amd_signal_async_handler(1, 0, 0, call_host_function, &command->work);
    pthread_mutex_lock(&lock);
    command->record.end_ns = now_ns(CLOCK_BOOTTIME);
    pthread_cond_signal(&queued);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }

static void report(struct stream *stream) {
    append(&for_roctracer, stream->unreported);
    stream->unreported.first = NULL;
    pthread_cond_signal(&due);
}

static void begin(struct stream *stream, struct command *command) {
    struct stream *other = command->after.stream;
    command->has_started = true;
    command->record.start_ns = later(later(command->ready_ns, stream->done_ns), other ? other->done_ns : 0);
    command->record.end_ns = command->record.start_ns + duration_of(&command->shape);
    if (command->work.kind != HOST_FUNCTION) return;
    command->record.end_ns = UINT64_MAX;
    report(stream);
    spawn(run_host_function, command);
}

static void complete(struct stream *stream, struct command *command) {
    const struct record *record = &command->record;
    bool reports = command->work.reports;
    if (command->work.kind <= FILL && log_file >= 0)
        dprintf(log_file, "%s %u %u %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", command->shape.is_kernel ? "kernel" : "copy",
                stream->node - 1, stream->index, record->start_ns, record->end_ns, size_of(&command->shape));
    stream->queued.first = command->next;
    stream->done++, stream->done_ns = record->end_ns;
    if (command->work.done_ns) *command->work.done_ns = record->end_ns;
    if (command->of_tool) {
        append(&for_tool, only(memcpy(malloc(sizeof *command), command, sizeof *command)));
        pthread_cond_signal(&due);
    }
    if (command->is_traced) append(&stream->unreported, only(command));
    else free(command);
    if (reports) report(stream);
}

static void *run_commands(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        uint64_t now = now_ns(CLOCK_BOOTTIME), next = now + 1000000000;
        bool has_progressed = false;
        for (struct stream *stream = streams; stream; stream = stream->next) {
            for (struct command *command; (command = stream->queued.first) && has_passed(command->after);) {
                if (!command->has_started) begin(stream, command);
                if (command->record.end_ns > now) {
                    if (command->record.end_ns < next) next = command->record.end_ns;
                    break;
                }
                complete(stream, command);
                has_progressed = true;
            }
        }
        // After progress, another stream may be free to go on.
        if (has_progressed) pthread_cond_broadcast(&progressed), next = now;
        uint64_t wake = now_ns(CLOCK_REALTIME) + (next - now);
        pthread_cond_timedwait(&queued, &lock, &(struct timespec){wake / 1000000000, wake % 1000000000});
    }
    return unused;
}

// As in HIP, a wait can return before this thread has told the tracer.
static void *tell_tracers(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        is_telling = false;
        pthread_cond_broadcast(&progressed);
        while (!for_roctracer.first && !for_tool.first) pthread_cond_wait(&due, &lock);
        is_telling = true;
        struct command *traced = for_roctracer.first, *watched = for_tool.first, *next;
        for_roctracer.first = for_tool.first = NULL;
        pthread_mutex_unlock(&lock);
        for (; traced; next = traced->next, free(traced), traced = next) {
            __typeof__(&*roctracer) tracer = roctracer;
            if (tracer) tracer(HIP_OPS, traced->record.op, &traced->record);
        }
        for (; watched; next = watched->next, free(watched), watched = next)
            standin_tool.finished(watched->of_tool, watched->record.start_ns, watched->record.end_ns);
    }
    return unused;
}

void start_gpu(void) {
    const char *log = getenv("SIMGPU_LOG");
    if (log) log_file = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (standin_tool.kernel_loaded) {
        standin_tool.kernel_loaded(1, fill_kernel, WORD(fill_kernel));
        standin_tool.kernel_loaded(1, copy_kernel, WORD(copy_kernel));
    }
    spawn(run_commands, NULL);
    spawn(tell_tracers, NULL);
}

const char *hipGetCmdName(uint32_t type) {
    switch (type) {
    case TYPE_KERNEL: return "KernelExecution";
    case TYPE_PACKET: return "Task";
    case TYPE_READ: return "CopyDeviceToHost";
    case TYPE_WRITE: return "CopyHostToDevice";
    case TYPE_MARKER: return "Marker";
    case TYPE_FILL: return "FillBuffer";
    default: return "Unknown command kind";
    }
}
