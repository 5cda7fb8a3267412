// Stands in for a roctx library with a profiler attached. It logs each call, and aborts wherever
// some version of AMD's tool aborts or goes wrong.
//   -DLEGACY        only the five functions of libroctx64
//   -DMISSES_ENDS   as rocprofiler-sdk before 1.0: a pop during a pause goes unnoticed
//   -DPOP_FAILS     pop returns an error
#include "log.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

static atomic_bool paused, attached = true;
static atomic_ulong started;
static _Thread_local int depth;
static _Thread_local enum { UNUSED, ALIVE, DESTROYED } thread_state;

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static void require(bool holds, const char *fault) {
    if (!holds) fprintf(stderr, "roctx stand-in: %s\n", fault), abort();
}

static void destroy_thread_state(void *unused) { (void)unused, thread_state = DESTROYED; }

static void hear(const char *call, const char *text) {
    require(thread_state != DESTROYED, "a call after the tool's thread-locals were destroyed");
    if (thread_state == UNUSED) __cxa_thread_atexit_impl(destroy_thread_state, NULL, &__dso_handle);
    thread_state = ALIVE;
    if (attached) log_call(call, text);
}

void stand_in_attach(bool on) { attached = on; }

void roctxMarkA(const char *label) { require(!paused, "a mark during a pause"), hear("mark", label); }

int roctxRangePushA(const char *label) {
    require(!paused, "a push during a pause");
    hear("push", label);
    return depth++;
}

int roctxRangePop(void) {
#ifdef MISSES_ENDS
    require(!paused, "a pop during a pause");
#endif
    require(depth-- > 0, "a pop on an empty stack");
    hear("pop", "");
#ifdef POP_FAILS
    return -1;
#endif
    return depth;
}

uint64_t roctxRangeStartA(const char *label) {
    require(!paused, "a start during a pause");
    char text[1100];
    unsigned long id = ++started;
    snprintf(text, sizeof text, "%lu %s", id, label);
    hear("start", text);
    return id;
}

void roctxRangeStop(uint64_t id) {
    require(id != 0 && id <= started, "a stop of an unknown range");
    if (attached) log_number("stop", id);
}

#ifndef LEGACY
__attribute__((constructor)) static void start_up(void) { paused = getenv("ROCPROF_SELECTED_REGIONS"); }

static atomic_int resumes;

int roctxProfilerPause(uint64_t thread) {
    if (getenv("ROCPROF_SELECTED_REGIONS_REF_COUNT") && --resumes > 0) return 0;
    require(!atomic_exchange(&paused, true), "a second pause");
    return (void)thread, hear("pause", ""), 0;
}

int roctxProfilerResume(uint64_t thread) {
    resumes++;
    if (paused) hear("resume", "");
    paused = false;
    return (void)thread, 0;
}

int roctxGetThreadId(uint64_t *id) { return *id = syscall(SYS_gettid), 0; }

int roctxNameOsThread(const char *name) {
    setenv("STAND_IN_WAS_CALLED", "1", 0);  // as the real one's first call sets GLOG_*
    return log_call("name-thread", name), 0;
}

int roctxNameHsaAgent(const char *name, const uint64_t *agent) { return log_number(name, *agent), 0; }
int roctxNameHipDevice(const char *name, int device) { return log_number(name, device), 0; }
int roctxNameHipStream(const char *name, const void *stream) { return log_number(name, (uintptr_t)stream), 0; }
#endif
