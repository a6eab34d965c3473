// An OpenCL library that passes calls to the real one, but behaves like a phone's driver: its device is an integrated
// GPU with small limits, and new buffers hold rubbish. The test may call `set_fault` to make it fail.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define REAL(name) ((__typeof__(name) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

enum { NO_MEMORY = -4, OUT_OF_RESOURCES = -5, INVALID_VALUE = -30 };
enum { INVALID_IMAGE_SIZE = -40, INVALID_WORKGROUP = -54, INVALID_SIZE = -61 };
enum { LARGEST_BUFFER = 256 << 20, IMAGE_TEXELS = 8 << 20, LOCAL_BYTES = 32 << 10, KERNEL_THREADS = 128 };

int clGetKernelInfo(void *, unsigned, size_t, void *, size_t *);
int clEnqueueMarkerWithWaitList(void *, unsigned, void *, void **);

// One of these:
//   skip NAME   launches of the kernels whose names contain NAME do nothing
//   abort       launches do nothing, and only their events say so
//   full        no buffer can be made
//   refuse      launches fail
//   hang-up     waits and reads fail
static char fault[100];
static int launches;

void set_fault(const char *text) { snprintf(fault, sizeof fault, "%s", text); }
int launch_count(void) { return launches; }
static int has_fault(const char *name) { return strncmp(fault, name, strlen(name)) == 0; }

static int answer(const void *bytes, size_t len, void *value, size_t *value_len) {
    if (value) memcpy(value, bytes, len);
    if (value_len) *value_len = len;
    return 0;
}
#define NUMBER(number) answer(&(uint64_t){number}, 8, value, len)
#define TEXT(text) answer(text, sizeof text, value, len)

int clGetDeviceInfo(void *device, unsigned question, size_t size, void *value, size_t *len) {
    switch (question) {
        case 0x1000: return NUMBER(4);  // A GPU.
        case 0x1010: return NUMBER(LARGEST_BUFFER);
        case 0x1023: return NUMBER(LOCAL_BYTES);
        case 0x102B: return TEXT("QUALCOMM ");
        case 0x102C: return TEXT("QUALCOMM");
        // It lists extensions that its compiler lacks.
        case 0x1030: return TEXT("cl_khr_integer_dot_product cl_qcom_dot_product8 cl_qcom_reqd_sub_group_size");
        case 0x1035: return INVALID_VALUE;  // The deprecated question of unified memory.
        case 0x1040: return NUMBER(IMAGE_TEXELS);
        default: return REAL(clGetDeviceInfo)(device, question, size, value, len);
    }
}

int clGetKernelWorkGroupInfo(void *kernel, void *device, unsigned question, size_t size, void *value, size_t *len) {
    char name[100];
    clGetKernelInfo(kernel, 0x1190, sizeof name, name, NULL);
    if (question == 0x11B0 && strstr(name, "adreno_gemm")) return NUMBER(KERNEL_THREADS);
    return REAL(clGetKernelWorkGroupInfo)(kernel, device, question, size, value, len);
}

void *clCreateBuffer(void *context, uint64_t flags, size_t size, void *host, int *status) {
    if (size > LARGEST_BUFFER) return *status = INVALID_SIZE, NULL;
    if (has_fault("full")) return *status = NO_MEMORY, NULL;
    static unsigned char rubbish[1 << 20];
    if (size > sizeof rubbish) return REAL(clCreateBuffer)(context, flags, size, host, status);
    const uint64_t copy_from_host = 1 << 5;
    return REAL(clCreateBuffer)(context, flags | copy_from_host, size, memset(rubbish, 0xFF, size), status);
}

void *clCreateImage(void *context, uint64_t flags, void *format, size_t *description, void *host, int *status) {
    if (description[1] > IMAGE_TEXELS) return *status = INVALID_IMAGE_SIZE, NULL;
    return REAL(clCreateImage)(context, flags, format, description, host, status);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, size_t *offset, size_t *threads, size_t *workgroup,
                           unsigned count, void *earlier, void **event) {
    char name[100];
    clGetKernelInfo(kernel, 0x1190, sizeof name, name, NULL);
    if (has_fault("refuse")) return OUT_OF_RESOURCES;
    if (strstr(name, "adreno_gemm") && workgroup[0] > KERNEL_THREADS) return INVALID_WORKGROUP;
    launches += strcmp(name, "probe") != 0;
    if (has_fault("abort") || (has_fault("skip ") && strstr(name, fault + 5))) {
        return clEnqueueMarkerWithWaitList(queue, 0, NULL, event);
    }
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, threads, workgroup, count, earlier, event);
}

int clGetEventInfo(void *event, unsigned question, size_t size, void *value, size_t *len) {
    if (question == 0x11D3 && has_fault("abort")) return answer(&(int){OUT_OF_RESOURCES}, 4, value, len);
    return REAL(clGetEventInfo)(event, question, size, value, len);
}

int clWaitForEvents(unsigned count, void *events) {
    const int status = REAL(clWaitForEvents)(count, events);
    return has_fault("hang-up") ? OUT_OF_RESOURCES : status;
}
