// Stands in for libhiprtc. A program's code is its source.
#include <stdlib.h>
#include <string.h>

int hiprtcCreateProgram(char **program, const char *source) { return *program = strdup(source), 0; }
int hiprtcCompileProgram(void) { return 0; }
int hiprtcGetCodeSize(const char *program, size_t *size) { return *size = strlen(program) + 1, 0; }
int hiprtcGetCode(const char *program, char *code) { return strcpy(code, program), 0; }
int hiprtcDestroyProgram(char **program) { return free(*program), 0; }
