// A stand-in for libnvidia-ml.so.1. NVIDIA's own header checks each signature and structure.
//
// Every answer comes from the file that STANDIN_NVML names, read anew for each call. A line is
// "GPU KEY VALUE", where GPU is an index or *, and VALUE a number or "error N". The last line that
// fits counts, and a key with no line is not supported. The key "*" answers for every key.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nvmlDevice_st { int index; };
struct nvmlEventSet_st { nvmlDevice_t device; int delivered; };
static struct nvmlDevice_st devices[8] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};
typedef unsigned long long number;

// With `nth` of 0 or more, the line of that place among those that fit.
static nvmlReturn_t look_up(int gpu, const char* key, int nth, number* value) {
  const char* path = getenv("STANDIN_NVML");
  FILE* file = path ? fopen(path, "r") : NULL;
  if (!file) return NVML_ERROR_DRIVER_NOT_LOADED;
  nvmlReturn_t result = NVML_ERROR_NOT_SUPPORTED;
  char line[200], whose[16], name[80], text[80];
  for (int fits = 0; fgets(line, sizeof line, file);) {
    if (sscanf(line, "%15s %79s %79[^\n]", whose, name, text) != 3) continue;
    if (strcmp(whose, "*") && atoi(whose) != gpu) continue;
    if (strcmp(name, key) && (strcmp(name, "*") || nth >= 0)) continue;
    if (nth >= 0 && fits++ != nth) continue;
    result = strncmp(text, "error", 5) ? NVML_SUCCESS : atoi(text + 5);
    *value = strtoull(text, NULL, 0);
  }
  fclose(file);
  return result;
}

#define READ(gpu, key, into)                                \
  do {                                                      \
    number found;                                           \
    nvmlReturn_t result = look_up(gpu, key, -1, &found);    \
    if (result) return result;                              \
    into = found;                                           \
  } while (0)

#define GETTER(call, type, key)                             \
  nvmlReturn_t call(nvmlDevice_t device, type* value) {     \
    READ(device->index, key, *value);                       \
    return NVML_SUCCESS;                                    \
  }

GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "pcie_width")
GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "pcie_most_width")
GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie_generation")
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "pcie_most_generation")
GETTER(nvmlDeviceGetPcieReplayCounter, unsigned, "pcie_replays")
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, number, "slowdowns")
GETTER(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t, "retirement_pending")

const char* nvmlErrorString(nvmlReturn_t result) { return "an error of the stand-in"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  READ(-1, "count", *count);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlDeviceGetCount_v2(&flags); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  unsigned count, answers;
  READ(-1, "count", count);
  if (index >= count) return NVML_ERROR_INVALID_ARGUMENT;
  READ(index, "handle", answers);
  *device = &devices[index];
  return NVML_SUCCESS;
}

// A GPU in MIG mode is known only by the UUID of its instance, which shares its handle here.
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  unsigned index;
  number mig = 0;
  if (sscanf(uuid + 3, "-standin-%u", &index) != 1) return NVML_ERROR_NOT_FOUND;
  look_up(index, "mig", -1, &mig);
  if (strncmp(uuid, mig == 1 ? "MIG" : "GPU", 3)) return NVML_ERROR_NOT_FOUND;
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t mig, nvmlDevice_t* device) {
  *device = mig;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  *index = device->index;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  number sxm = 0;
  look_up(device->index, "sxm", -1, &sxm);
  snprintf(name, length, sxm == 1 ? "stand-in SXM" : "stand-in");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  snprintf(uuid, length, "GPU-standin-%d", device->index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char* serial, unsigned length) {
  number first;
  READ(device->index, "first_serial", first);
  snprintf(serial, length, "%llu", first + device->index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", 16 + device->index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t since, number* count) {
  if (since != NVML_VOLATILE_ECC) return NVML_ERROR_INVALID_ARGUMENT;
  int corrected = kind == NVML_MEMORY_ERROR_TYPE_CORRECTED;
  READ(device->index, corrected ? "ecc_corrected" : "ecc_uncorrected", *count);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                             nvmlEccCounterType_t since,
                                             nvmlMemoryLocation_t where, number* count) {
  if (since != NVML_VOLATILE_ECC || where != NVML_MEMORY_LOCATION_SRAM) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  int corrected = kind == NVML_MEMORY_ERROR_TYPE_CORRECTED;
  READ(device->index, corrected ? "sram_corrected" : "sram_uncorrected", *count);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  *corrected = 0;
  READ(device->index, "rows_uncorrected", *uncorrected);
  READ(device->index, "remap_pending", *pending);
  READ(device->index, "remap_failed", *failed);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  READ(device->index, "mig", *current = *pending);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetC2cModeInfoV(nvmlDevice_t device, nvmlC2cModeInfo_v1_t* info) {
  READ(device->index, "c2c", info->isC2cEnabled);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* up) {
  number links;
  READ(device->index, "nvlinks_up", links);
  *up = links >> link & 1 ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* kind) {
  number to_switch;
  READ(device->index, "nvswitch", to_switch);
  *kind = to_switch ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other,
                                    nvmlGpuP2PCapsIndex_t way, nvmlGpuP2PStatus_t* status) {
  number own, its;
  READ(one->index, "nvlinks_up", own);
  READ(other->index, "nvlinks_up", its);
  int linked = way == NVML_P2P_CAPS_INDEX_NVLINK && own && its;
  *status = linked ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* given) {
  nvmlGpuFabricInfo_v2_t* info = (nvmlGpuFabricInfo_v2_t*)given;
  if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  number degraded, unhealthy, misconfigured, unassigned;
  READ(device->index, "fabric_state", info->state);
  READ(device->index, "fabric_status", info->status);
  READ(device->index, "clique", info->cliqueId);
  READ(device->index, "cluster", info->clusterUuid[NVML_GPU_FABRIC_UUID_LEN - 1]);
  READ(device->index, "degraded_bandwidth", degraded);
  READ(device->index, "unhealthy_route", unhealthy);
  READ(device->index, "too_few_links", misconfigured);
  READ(device->index, "no_partition", unassigned);
#define HEALTH(what, holds)                                                                      \
  (holds ? NVML_GPU_FABRIC_HEALTH_MASK_##what##_TRUE : NVML_GPU_FABRIC_HEALTH_MASK_##what##_FALSE) \
      << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_##what
  info->healthMask = HEALTH(DEGRADED_BW, degraded) | HEALTH(ROUTE_UNHEALTHY, unhealthy);
  info->healthMask |= HEALTH(PARTITION_ASSIGNED, !unassigned);
  info->healthMask |=
      (misconfigured ? NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INSUFFICIENT_NVLINKS
                     : NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE)
      << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION;
  return NVML_SUCCESS;
}

static const char* key_of(unsigned field) {
  switch (field) {
    case NVML_FI_DEV_NVLINK_LINK_COUNT: return "nvlink_count";
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: return "recovery_action";
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN: return "thermal_ns";
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN: return "hardware_thermal_ns";
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN: return "power_brake_ns";
    case NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY: return "nvlink_replays";
    case NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY: return "nvlink_recoveries";
    case NVML_FI_DEV_NVLINK_ERROR_DL_CRC: return "nvlink_crc_errors";
    case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS: return "blackwell_recoveries";
    default: return "unknown_field";
  }
}

// A counter by link has all its errors on link 7. A value of 32 bits leaves the rest as it was.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* values) {
  for (nvmlFieldValue_t* each = values; each < values + count; each++) {
    const char* key = key_of(each->fieldId);
    int by_link = strstr(key, "_re") || strstr(key, "_crc");
    number value = 0;
    each->nvmlReturn = look_up(device->index, key, -1, &value);
    each->value.ullVal = by_link && each->scopeId != 7 ? 0 : value;
    each->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    if (!by_link && !strstr(key, "_ns")) {
      each->value.ullVal = -1;
      each->value.uiVal = value;
      each->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    }
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = calloc(1, sizeof **set);
  return NVML_SUCCESS;
}

// Each line with the key "xid" is an event. As with the driver, earlier ones are never delivered.
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, number kinds, nvmlEventSet_t set) {
  number xid;
  READ(device->index, "events", xid);
  if (kinds != nvmlEventTypeXidCriticalError) return NVML_ERROR_INVALID_ARGUMENT;
  set->device = device;
  while (!look_up(device->index, "xid", set->delivered, &xid)) set->delivered++;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* data, unsigned timeout) {
  if (look_up(set->device->index, "xid", set->delivered, &data->eventData)) {
    return NVML_ERROR_TIMEOUT;
  }
  set->delivered++;
  data->device = set->device;
  data->eventType = nvmlEventTypeXidCriticalError;
  return NVML_SUCCESS;
}
