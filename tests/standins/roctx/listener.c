// Preloaded, it listens to AMD's real libroctx64 as roctracer does, and logs what it hears.
#include "log.h"

#include <stdint.h>

enum { MARK, PUSH, POP, START, STOP };

// A stop has its id where a start has.
struct call {
    const char *label;
    uint64_t id;
};

extern void roctxRegisterTracerCallback(int (*)(int domain, uint32_t operation, void *data));

static int hear(int domain, uint32_t operation, void *data) {
    const struct call *call = data;
    static _Thread_local char text[1100];
    static _Atomic unsigned long started;
    switch (operation) {
    case MARK: log_call("mark", call->label); break;
    case PUSH: log_call("push", call->label); break;
    case POP: log_call("pop", ""); break;
    case START:
        snprintf(text, sizeof text, "%lu %s", ++started, call->label);
        log_call("start", text);
        break;
    case STOP: log_number("stop", call->id); break;
    }
    return (void)domain, 0;
}

__attribute__((constructor)) static void listen(void) { roctxRegisterTracerCallback(hear); }
