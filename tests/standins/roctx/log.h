// Appends "THREAD CALL TEXT" lines to the file named by ROCTX_TEST_LOG.
#pragma once
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int log_fd = -1;

__attribute__((constructor(101))) static void open_log(void) {
    const char *path = getenv("ROCTX_TEST_LOG");
    if (path) log_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

static void log_call(const char *call, const char *text) {
    char line[2048];
    int length = snprintf(line, sizeof line, "%ld %s %s\n", syscall(SYS_gettid), call, text);
    if (length >= (int)sizeof line) abort();
    if (log_fd >= 0 && write(log_fd, line, length) != length) abort();
}

static void log_number(const char *call, unsigned long number) {
    char text[32];
    snprintf(text, sizeof text, "%lu", number);
    log_call(call, text);
}
