/* A stand-in for NVIDIA's libnvidia-ml.so.1, for the real nvidia-ml-py to load.
 *
 * Each call reads the file $NVML_SCRIPT/HOSTNAME, or else $NVML_SCRIPT/any, with one GPU to a line:
 *
 *     UUID UTILISATION USED_MIB TOTAL_MIB CELSIUS WATTS PID
 *
 * A negative reading is the error code to return instead: -3 is NotSupported, -15 is GpuIsLost.
 * Lines whose UUID starts with MIG- can be found only by that UUID, and must come last.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, BAD_ARGUMENT = 2, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };
enum { USE, USED, TOTAL, HEAT, WATTS, PID, FIELDS };
typedef struct { char uuid[80]; long values[FIELDS]; } Gpu;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu, compute; } Process;

/* A handle is a line's number, counted from 1. */
static int look_up(size_t handle, Gpu *gpu) {
    char host[256] = "", path[1024];
    gethostname(host, sizeof host - 1);
    snprintf(path, sizeof path, "%s/%s", getenv("NVML_SCRIPT"), host);
    if (access(path, R_OK)) snprintf(path, sizeof path, "%s/any", getenv("NVML_SCRIPT"));
    FILE *file = fopen(path, "r");
    if (!file) return NO_DRIVER;
    long *v = gpu->values;
    while (handle && fscanf(file, "%79s %ld %ld %ld %ld %ld %ld", gpu->uuid, v, v + 1, v + 2, v + 3, v + 4, v + 5) == 7)
        handle--;
    fclose(file);
    return handle ? BAD_ARGUMENT : OK;
}

#define READ(field) \
    Gpu gpu; \
    int status = look_up(handle, &gpu); \
    if (status) return status; \
    long value = gpu.values[field]; \
    if (value < 0) return -value;

int nvmlInitWithFlags(unsigned flags) { Gpu gpu; return look_up(0, &gpu); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    Gpu gpu;
    for (*count = 0; !look_up(*count + 1, &gpu) && strncmp(gpu.uuid, "MIG-", 4); ++*count) {}
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *handle) { *handle = index + 1; return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, size_t *handle) {
    Gpu gpu;
    for (*handle = 1; !look_up(*handle, &gpu); ++*handle)
        if (!strcmp(gpu.uuid, uuid)) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(size_t handle, char *text, unsigned size) { READ(PID) snprintf(text, size, "%s", gpu.uuid); return OK; }
int nvmlDeviceGetName(size_t handle, char *text, unsigned size) { snprintf(text, size, "Stand-in A100"); return OK; }
int nvmlDeviceGetUtilizationRates(size_t handle, unsigned *rates) { READ(USE) rates[0] = value; rates[1] = 0; return OK; }
int nvmlDeviceGetTemperature(size_t handle, int sensor, unsigned *degrees) { READ(HEAT) *degrees = value; return OK; }
int nvmlDeviceGetPowerUsage(size_t handle, unsigned *milliwatts) { READ(WATTS) *milliwatts = value * 1000; return OK; }

/* As in the real driver, only the second version tells the driver's reserve from what is used. */
enum { RESERVED = 100 << 20 };
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;

int nvmlDeviceGetMemoryInfo_v2(size_t handle, Memory *memory) {
    READ(USED)
    long total = gpu.values[TOTAL] << 20, used = value << 20;
    *memory = (Memory){memory->version, total, RESERVED, total - RESERVED - used, used};
    return OK;
}

int nvmlDeviceGetMemoryInfo(size_t handle, unsigned long long *bytes) {
    READ(USED)
    bytes[0] = gpu.values[TOTAL] << 20;
    bytes[2] = (value << 20) + RESERVED;
    bytes[1] = bytes[0] - bytes[2];
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(size_t handle, unsigned *count, Process *processes) {
    READ(PID)
    if (value && !processes) { *count = 1; return TOO_SMALL; }
    if ((*count = value > 0)) processes[0] = (Process){value, gpu.values[USED] << 20, 0, 0};
    return OK;
}
