// Stands in for a roctx library with a profiler attached. It logs each call, and aborts wherever
// some version of AMD's tool aborts or goes wrong.
//
// Preloaded together with sdk.c, it is also rocprofv3 of that SDK's version: it finalises as soon
// as `main` returns, and from 1.0 it is as strict as the builds of ROCm 7.13 and later.
//   -DLEGACY        only the five functions of libroctx64
//   -DPOP_FAILS     pop returns an error
#include "log.h"
#include "sdk.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { MAX_DEPTH = 256, MAX_LABEL = 1100, PUSHED = 0 };

static struct sdk *sdk;
static atomic_bool paused, attached = true, has_written;
static atomic_ulong started;
// Open ranges and calls under way. AMD's SDK gives each a correlation id.
static atomic_long open_ids;
static _Thread_local int depth;
static _Thread_local enum { UNUSED, ALIVE, DESTROYED } thread_state;
// The ids of this thread's open ranges: PUSHED, or that of a started range.
static _Thread_local struct { unsigned long ids[MAX_DEPTH]; int count; } ranges;
// The names that rocprofv3 would give to this thread's kernels.
static _Thread_local struct { char names[MAX_DEPTH][32]; int count; } regions;

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static void require(bool holds, const char *fault) {
    if (!holds) fprintf(stderr, "roctx stand-in: %s\n", fault), abort();
}

static bool is_from(unsigned version) { return sdk && sdk->version >= version; }

static void destroy_thread_state(void *unused) { (void)unused, thread_state = DESTROYED; }

static void hear(const char *call, const char *text) {
    require(thread_state != DESTROYED, "a call after the tool's thread-locals were destroyed");
    if (thread_state == UNUSED) __cxa_thread_atexit_impl(destroy_thread_state, NULL, &__dso_handle);
    thread_state = ALIVE;
    open_ids++;
    static atomic_int writers;
    bool writes_row = sdk && (!strcmp(call, "pop") || !strcmp(call, "mark"));
    require(!writes_row || writers++ == 0, "two threads write rows at once, which can lose some");
    if (attached) log_call(call, text);
    writers -= writes_row;
    require(!sdk || !(sdk->finalized || has_written), "a call during or after finalising");
    open_ids--;
}

static void begin_range(unsigned long id) {
    if (!is_from(10000)) return;
    require(ranges.count < MAX_DEPTH, "too many open ranges");
    ranges.ids[ranges.count++] = id;
    open_ids++;
}

static void end_range(unsigned long id) {
    if (!is_from(10000)) return;
    require(ranges.count > 0 && ranges.ids[--ranges.count] == id, "an end out of order, or on another thread");
    open_ids--;
}

static void push_region(const char *label) {
    if (!is_from(10100) && !getenv("ROCPROF_KERNEL_RENAME")) return;
    if (regions.count < MAX_DEPTH) strncpy(regions.names[regions.count++], label, sizeof *regions.names - 1);
}

// Logs the `kernels.region` of a kernel that this thread launches now.
void stand_in_launch(void) { log_call("kernel", regions.count ? regions.names[regions.count - 1] : ""); }

void stand_in_attach(bool on) { attached = on; }

void roctxMarkA(const char *label) {
    require(!paused, "a mark during a pause");
    hear("mark", label);
    push_region(label);
}

int roctxRangePushA(const char *label) {
    require(!paused, "a push during a pause");
    hear("push", label);
    begin_range(PUSHED);
    push_region(label);
    return depth++;
}

int roctxRangePop(void) {
    require(!paused || !sdk || is_from(10000), "a pop during a pause");
    require(depth-- > 0, "a pop on an empty stack");
    hear("pop", "");
    end_range(PUSHED);
    if (regions.count) regions.count--;
#ifdef POP_FAILS
    return -1;
#endif
    return depth;
}

uint64_t roctxRangeStartA(const char *label) {
    require(!paused, "a start during a pause");
    char text[MAX_LABEL];
    unsigned long id = ++started;
    snprintf(text, sizeof text, "%lu %s", id, label);
    hear("start", text);
    begin_range(id);
    return id;
}

void roctxRangeStop(uint64_t id) {
    require(id != 0 && id <= started, "a stop of an unknown range");
    if (attached) log_number("stop", id);
    end_range(id);
}

#ifndef LEGACY
static void check_ids(void) { require(!is_from(10000) || open_ids == 0, "a range is open at finalising"); }

// With one client the SDK checks for open ids first. With two it leaves that to its exit handler,
// and says that it is finalising only while the tool writes.
static void finalize_tool(void) {
    if (!sdk || has_written) return;
    sdk->finalized = -1;
    usleep(2000);
    if (sdk->clients == 1) check_ids();
    dprintf(STDOUT_FILENO, "roctx stand-in: the trace is written\n");
    has_written = true;
    sdk->finalized = sdk->clients == 1;
}

static void finalize_sdk(void) { finalize_tool(), check_ids(); }

__attribute__((constructor)) static void start_up(void) {
    paused = getenv("ROCPROF_SELECTED_REGIONS");
    if ((sdk = dlsym(RTLD_DEFAULT, "stand_in_sdk"))) atexit(finalize_sdk);
}

typedef int Main(int, char **, char **);
typedef int StartMain(Main *, int, char **, void *, void *, void *, void *);
static Main *program_main;

static int wrap_main(int count, char **arguments, char **variables) {
    int code = program_main(count, arguments, variables);
    finalize_tool();
    return code;
}

int __libc_start_main(Main *main, int count, char **arguments, void *a, void *b, void *c, void *d) {
    program_main = main;
    // It is volatile so that this frame stays on the stack, as rocprofv3's does.
    volatile int code = ((StartMain *)dlsym(RTLD_NEXT, "__libc_start_main"))(wrap_main, count, arguments, a, b, c, d);
    return code;
}

static atomic_int resumes;

int roctxProfilerPause(uint64_t thread) {
    if (getenv("ROCPROF_SELECTED_REGIONS_REF_COUNT") && --resumes > 0) return 0;
    require(!atomic_exchange(&paused, true), "a second pause");
    return (void)thread, hear("pause", ""), 0;
}

int roctxProfilerResume(uint64_t thread) {
    resumes++;
    if (paused) hear("resume", "");
    require(!sdk || !sdk->finalized, "a resume during finalising");
    paused = false;
    return (void)thread, 0;
}

int roctxGetThreadId(uint64_t *id) { return *id = syscall(SYS_gettid), 0; }

int roctxNameOsThread(const char *name) {
    static atomic_bool was_called;
    if (!atomic_exchange(&was_called, true)) {
        setenv("STAND_IN_WAS_CALLED", "1", 0);
        setenv("GLOG_minloglevel", "1", 0);  // as the real one's first call does
    }
    return log_call("name-thread", name), 0;
}

int roctxNameHsaAgent(const char *name, const uint64_t *agent) { return log_number(name, *agent), 0; }
int roctxNameHipDevice(const char *name, int device) { return log_number(name, device), 0; }
int roctxNameHipStream(const char *name, const void *stream) { return log_number(name, (uintptr_t)stream), 0; }
#endif
