/* A stand-in for libnvidia-ml.so.1 that plays the scenario file named by NVML_STAND_IN. `gpu_scenarios.py` writes it.
 *
 * Each line is: device <tab> key <tab> value <tab> value ...   Device -1 is the driver, and from 100 a MIG device.
 * A GPU moves on to its next value, in a loop, whenever it is asked for its utilisation. A value is a number, text,
 * or "!N" to fail with NVML's code N. A missing key is unsupported, and "fault" fails every call.
 */
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID = 2, UNSUPPORTED, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, WRONG_VERSION = 25 };
enum { DRIVER = -1, DEVICES = 200, KEYS = 160, VALUES = 64, HANG = 1000 };
typedef unsigned u32;
typedef unsigned long long u64;
typedef void *Handle;
#define ID(handle) ((int)(intptr_t)(handle) - 1)
#define HANDLE(id) ((Handle)(intptr_t)((id) + 1))
#define TRY(call) do { int failure = (call); if (failure) return failure; } while (0)

static struct { int keys, asked; struct { char *key, *values[VALUES]; int count; } rows[KEYS]; } *devices;
static int users;

static const char *find(int id, const char *key) {
    int tick = devices[id + 1].asked ? devices[id + 1].asked - 1 : 0;
    for (int n = 0; n < devices[id + 1].keys; n++)
        if (!strcmp(devices[id + 1].rows[n].key, key))
            return devices[id + 1].rows[n].values[tick % devices[id + 1].rows[n].count];
    return NULL;
}

static int get(int id, const char *key, const char **value) {
    if (!users) return UNINITIALIZED;
    if (id < DRIVER || id + 1 >= DEVICES) return INVALID;
    const char *fault = find(id, "fault");
    *value = fault && *fault == '!' ? fault : find(id, key);
    if (!*value) return UNSUPPORTED;
    int code = **value == '!' ? atoi(*value + 1) : OK;
    while (code == HANG) pause();
    return code;
}

static int get_nth(int id, const char *key, int n, const char **value) {
    char name[64];
    snprintf(name, sizeof name, "%s_%d", key, n);
    return get(id, name, value);
}

static int get_u64(int id, const char *key, u64 *out) {
    const char *value;
    TRY(get(id, key, &value));
    *out = strtoull(value, NULL, 10);
    return OK;
}

static int get_u32(int id, const char *key, u32 *out) {
    u64 wide;
    TRY(get_u64(id, key, &wide));
    *out = (u32)wide;
    return OK;
}

static int get_nth_u32(int id, const char *key, int n, u32 *out) {
    const char *value;
    TRY(get_nth(id, key, n, &value));
    *out = (u32)strtoull(value, NULL, 10);
    return OK;
}

static int get_text(int id, const char *key, char *out, u32 size) {
    const char *value;
    TRY(get(id, key, &value));
    if (strlen(value) >= size) return TOO_SMALL;
    strcpy(out, value);
    return OK;
}

static u64 now_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

/* The driver */

int nvmlInitWithFlags(u32 flags) {
    if (!devices) {
        FILE *file = fopen(getenv("NVML_STAND_IN") ?: "", "r");
        if (!file) return NO_DRIVER;
        devices = calloc(DEVICES, sizeof *devices);
        size_t size = 0;
        for (char *line = NULL; getline(&line, &size, file) > 0; line = NULL) {
            line[strcspn(line, "\n")] = 0;
            int slot = atoi(strsep(&line, "\t")) + 1, n = devices[slot].keys++;
            devices[slot].rows[n].key = strsep(&line, "\t");
            while (line) devices[slot].rows[n].values[devices[slot].rows[n].count++] = strsep(&line, "\t");
        }
        fclose(file);
    }
    const char *count;
    users++;
    int failure = get(DRIVER, "count", &count);
    users -= failure != OK;
    return failure;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return users ? (users--, OK) : UNINITIALIZED; }
const char *nvmlErrorString(int code) { return "An error of the stand-in"; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { return get_text(DRIVER, "version", out, size); }
int nvmlSystemGetCudaDriverVersion(u32 *out) { return get_u32(DRIVER, "cuda", out); }
int nvmlSystemGetCudaDriverVersion_v2(u32 *out) { return get_u32(DRIVER, "cuda", out); }
int nvmlDeviceGetCount_v2(u32 *out) { return get_u32(DRIVER, "count", out); }

int nvmlDeviceGetHandleByIndex_v2(u32 index, Handle *out) {
    u32 count, refusal;
    TRY(nvmlDeviceGetCount_v2(&count));
    if (index >= count) return INVALID;
    int code = get_u32(index, "handle", &refusal);
    *out = HANDLE(index);
    return code == UNSUPPORTED ? OK : code;
}
int nvmlDeviceGetIndex(Handle gpu, u32 *out) { return *out = ID(gpu), OK; }

/* Counters */

#define TEXT(name, key) int nvmlDeviceGet##name(Handle gpu, char *out, u32 size) { return get_text(ID(gpu), key, out, size); }
#define U32(name, key) int nvmlDeviceGet##name(Handle gpu, u32 *out) { return get_u32(ID(gpu), key, out); }
#define U64(name, key) int nvmlDeviceGet##name(Handle gpu, u64 *out) { return get_u64(ID(gpu), key, out); }
#define NTH(name, key) int nvmlDeviceGet##name(Handle gpu, int n, u32 *out) { return get_nth_u32(ID(gpu), key, n, out); }
#define PAIR(name, first, second) \
    int nvmlDeviceGet##name(Handle gpu, u32 *a, u32 *b) { TRY(get_u32(ID(gpu), first, a)); return get_u32(ID(gpu), second, b); }

TEXT(Name, "name") TEXT(UUID, "uuid")
U32(PowerUsage, "power_mw") U32(EnforcedPowerLimit, "limit_mw") U32(PowerManagementLimit, "limit_mw")
U32(CurrPcieLinkGeneration, "generation") U32(MaxPcieLinkGeneration, "max_generation")
U32(CurrPcieLinkWidth, "width") U32(MaxPcieLinkWidth, "max_width")
U32(MaxMigDeviceCount, "mig_slots") U32(GpuInstanceId, "instance")
U64(TotalEnergyConsumption, "energy_mj") U64(CurrentClocksThrottleReasons, "throttle")
NTH(Temperature, "temperature") NTH(TemperatureThreshold, "threshold") NTH(ClockInfo, "clock") NTH(MaxClockInfo, "max_clock")
NTH(NvLinkState, "nvlink") NTH(NvLinkRemoteDeviceType, "nvlink_type")
PAIR(MigMode, "mig", "pending_mig") PAIR(CudaComputeCapability, "major", "minor")
/* Only the tools that the benchmark compares with ask for these. */
U32(FanSpeed, "zero") U32(PerformanceState, "zero") U32(PersistenceMode, "zero") U32(DisplayActive, "zero")
U32(ComputeMode, "zero") PAIR(EncoderUtilization, "zero", "zero") PAIR(DecoderUtilization, "zero", "zero")

int nvmlDeviceGetUtilizationRates(Handle gpu, struct { u32 gpu, memory; } *out) {
    if (users) devices[ID(gpu) + 1].asked++;
    TRY(get_u32(ID(gpu), "utilization", &out->gpu));
    return get_u32(ID(gpu), "bandwidth", &out->memory);
}

int nvmlDeviceGetMemoryInfo(Handle gpu, struct { u64 total, free, used; } *out) {
    u64 reserved = 0;
    TRY(get_u64(ID(gpu), "total", &out->total));
    TRY(get_u64(ID(gpu), "used", &out->used));
    get_u64(ID(gpu), "reserved", &reserved);
    out->used += reserved; /* as version 1 does */
    out->free = out->total - out->used;
    return OK;
}

int nvmlDeviceGetPcieThroughput(Handle gpu, int direction, u32 *out) {
    TRY(get_nth_u32(ID(gpu), "pcie_kb_s", direction, out));
    usleep(20000); /* as NVML does */
    return OK;
}

typedef struct { u32 id, scope; long long timestamp, latency; int type, code; u64 value; } Field;
int nvmlDeviceGetFieldValues(Handle gpu, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        const char *value;
        field->code = field->scope == UINT_MAX ? get_nth(ID(gpu), "field", field->id, &value) : UNSUPPORTED;
        field->type = 3;
        /* A total that grows by the scenario's value each second; undefined after a failure. */
        field->value = field->code ? (u64)rand() : (u64)(atof(value) * (now_us(CLOCK_MONOTONIC) / 1e6));
    }
    return OK;
}

/* Topology and MIG */

typedef struct { char legacy[16]; u32 domain, bus, device, id, subsystem; char text[32]; } Pci;
static int fill_pci(Pci *out) {
    out->domain = out->device = 0;
    snprintf(out->text, sizeof out->text, "00000000:%02X:00.0", out->bus);
    return OK;
}
int nvmlDeviceGetPciInfo_v3(Handle gpu, Pci *out) { TRY(get_u32(ID(gpu), "bus", &out->bus)); return fill_pci(out); }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle gpu, int link, Pci *out) {
    TRY(get_nth_u32(ID(gpu), "nvlink_bus", link, &out->bus));
    return fill_pci(out);
}
int nvmlDeviceGetTopologyCommonAncestor(Handle a, Handle b, u32 *out) { return get_nth_u32(ID(a), "path", ID(b), out); }

int nvmlDeviceGetMigDeviceHandleByIndex(Handle gpu, int slot, Handle *out) {
    u32 id;
    int code = get_nth_u32(ID(gpu), "mig_device", slot, &id);
    *out = code ? NULL : HANDLE(id);
    return code == UNSUPPORTED ? NOT_FOUND : code;
}

/* Processes: lists of "a,b,c" triples, with spaces between */

typedef struct { u32 pid; u64 memory; u32 gpu_instance, compute_instance; } Client;
static int clients(Handle gpu, const char *key, u32 *count, Client *out) {
    const char *list;
    TRY(get(ID(gpu), key, &list));
    u32 room = *count;
    Client one = {0};
    int length;
    for (*count = 0; sscanf(list, "%u,%llu,%u%n", &one.pid, &one.memory, &one.gpu_instance, &length) == 3; list += length)
        if ((*count)++ < room) out[*count - 1] = one;
    return *count > room ? TOO_SMALL : OK;
}
#define CLIENTS(name, key) int nvmlDeviceGet##name(Handle gpu, u32 *count, Client *out) { return clients(gpu, key, count, out); }
CLIENTS(ComputeRunningProcesses_v2, "compute") CLIENTS(GraphicsRunningProcesses_v2, "graphics")

typedef struct { u32 pid; u64 timestamp; u32 sm, memory, encoder, decoder; } Use;
int nvmlDeviceGetProcessUtilization(Handle gpu, Use *out, u32 *count, u64 since_us) {
    const char *list;
    TRY(get(ID(gpu), "uses", &list));
    u32 room = out ? *count : 0;
    Use one = {.timestamp = now_us(CLOCK_REALTIME)};
    int length;
    for (*count = 0; sscanf(list, "%u,%u,%u%n", &one.pid, &one.sm, &one.memory, &length) == 3; list += length)
        if ((*count)++ < room) out[*count - 1] = one;
    return !*count || since_us >= one.timestamp ? NOT_FOUND : *count > room ? TOO_SMALL : OK;
}

#ifndef OLD_DRIVER /* what a driver of the 470 series lacks */

CLIENTS(ComputeRunningProcesses_v3, "compute") CLIENTS(GraphicsRunningProcesses_v3, "graphics")
CLIENTS(MPSComputeRunningProcesses_v3, "mps") U64(CurrentClocksEventReasons, "throttle")

int nvmlDeviceGetTemperatureV(Handle gpu, struct { u32 version, sensor, value; } *out) {
    return out->version != (sizeof *out | 1 << 24) ? WRONG_VERSION : nvmlDeviceGetTemperature(gpu, out->sensor, &out->value);
}

int nvmlDeviceGetMemoryInfo_v2(Handle gpu, struct { u32 version; u64 total, reserved, free, used; } *out) {
    if (out->version != (sizeof *out | 2 << 24)) return WRONG_VERSION;
    TRY(get_u64(ID(gpu), "total", &out->total));
    TRY(get_u64(ID(gpu), "used", &out->used));
    if (get_u64(ID(gpu), "reserved", &out->reserved)) out->reserved = 0;
    out->free = out->total - out->used - out->reserved;
    return OK;
}

typedef struct { int id; u64 at_us; } GpmSample;
typedef struct { u32 id; int code; double value; char *names[3]; } Metric;
int nvmlGpmQueryDeviceSupport(Handle gpu, struct { u32 version, supported; } *out) { return get_u32(ID(gpu), "gpm", &out->supported); }
int nvmlGpmSampleAlloc(GpmSample **out) { return *out = calloc(1, sizeof **out), OK; }
int nvmlGpmSampleFree(GpmSample *sample) { return free(sample), OK; }
int nvmlGpmSampleGet(Handle gpu, GpmSample *out) {
    u32 supported;
    TRY(get_u32(ID(gpu), "gpm", &supported));
    *out = (GpmSample){ID(gpu), now_us(CLOCK_MONOTONIC)};
    return OK;
}
int nvmlGpmMetricsGet(struct { u32 version, count; GpmSample *first, *second; Metric metrics[]; } *out) {
    if (out->version != 1) return WRONG_VERSION;
    if (!out->first->at_us || out->second->at_us <= out->first->at_us + 100000) return INVALID;
    for (Metric *metric = out->metrics; metric < out->metrics + out->count; metric++) {
        const char *value;
        metric->code = get_nth(out->second->id, "metric", metric->id, &value);
        metric->value = metric->code ? 77 : atof(value);
    }
    return OK;
}

#endif
