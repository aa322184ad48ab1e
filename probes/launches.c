/* Records the name of each kernel that a process launches.
 *
 * The CUDA driver loads this through CUDA_INJECTION64_PATH, so it sees every launch, also from a
 * statically linked runtime. It declares the little of CUPTI that it uses, and so needs no toolkit.
 * KNOWNGOOD_CUPTI lists libraries to try; lines go to the file KNOWNGOOD_LAUNCHES. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DRIVER_API = 1, RUNTIME_API = 2, ON_EXIT = 1, SEEN_SLOTS = 1 << 16, GRAPH_SLOTS = 1 << 16 };

struct api_call {
  int site;
  const char *function;
  const void *parameters;
  const int *result;
  const char *kernel;
};

static int log_file = -1;
static uint64_t seen[SEEN_SLOTS];
static char *in_graphs[GRAPH_SLOTS];
static int in_graphs_count;
static __thread int is_capturing;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;

static void record_once(const char *line) {
  uint64_t hash = 14695981039346656037u;
  for (const char *letter = line; *letter; letter++) hash = (hash ^ (unsigned char)*letter) * 1099511628211u;
  pthread_mutex_lock(&guard);
  if (seen[hash % SEEN_SLOTS] != hash) {
    seen[hash % SEEN_SLOTS] = hash;
    dprintf(log_file, "%s\n", line);
  }
  pthread_mutex_unlock(&guard);
}

/* A kernel in a graph has not run until a graph is launched. */
static void keep_for_graph_launch(const char *kernel) {
  pthread_mutex_lock(&guard);
  if (in_graphs_count < GRAPH_SLOTS) in_graphs[in_graphs_count++] = strdup(kernel);
  pthread_mutex_unlock(&guard);
}

static void record_graph_launch(void) {
  for (;;) {
    pthread_mutex_lock(&guard);
    char *kernel = in_graphs_count ? in_graphs[--in_graphs_count] : NULL;
    pthread_mutex_unlock(&guard);
    if (!kernel) return;
    record_once(kernel);
    free(kernel);
  }
}

/* For a graph that was put together node by node. Drivers before CUDA 12.3 can't name a function. */
static void keep_kernels_of(void *graph) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int (*get_nodes)(void *, void **, size_t *) = dlsym(driver, "cuGraphGetNodes");
  int (*get_parameters)(void *, void *) = dlsym(driver, "cuGraphKernelNodeGetParams_v2");
  int (*get_name)(const char **, void *) = dlsym(driver, "cuFuncGetName");
  size_t count = 0;
  if (!get_nodes || !get_parameters || !get_name || get_nodes(graph, NULL, &count)) return;
  void **nodes = calloc(count, sizeof *nodes);
  if (nodes && !get_nodes(graph, nodes, &count))
    for (size_t place = 0; place < count; place++) {
      void *parameters[16] = {0}; /* they begin with the function */
      const char *kernel;
      if (!get_parameters(nodes[place], parameters) && !get_name(&kernel, parameters[0])) keep_for_graph_launch(kernel);
    }
  free(nodes);
}

static void on_call(void *user, int domain, uint32_t id, const struct api_call *call) {
  (void)user, (void)domain, (void)id;
  if (call->site != ON_EXIT) return;
  const char *function = call->function;
  if (strstr(function, "StreamEndCapture")) is_capturing = 0;
  if (!call->result || *call->result != 0) return;
  if (strstr(function, "StreamBeginCapture")) is_capturing = 1;
  else if (strstr(function, "GraphInstantiate")) keep_kernels_of(((void *const *)call->parameters)[1]);
  else if (strstr(function, "GraphLaunch")) record_graph_launch();
  else if (strstr(function, "Launch") && strstr(function, "Kernel") && call->kernel)
    (is_capturing ? keep_for_graph_launch : record_once)(call->kernel);
}

static int subscribe_through(const char *path) {
  void *cupti = dlopen(path, RTLD_NOW), *subscriber;
  if (!cupti) return 0;
  int (*subscribe)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
  int (*enable)(uint32_t, void *, int) = dlsym(cupti, "cuptiEnableDomain");
  if (!subscribe || !enable || subscribe(&subscriber, on_call, NULL)) return 0;
  return !enable(1, subscriber, DRIVER_API) && !enable(1, subscriber, RUNTIME_API);
}

int InitializeInjection(void) {
  const char *path = getenv("KNOWNGOOD_LAUNCHES"), *libraries = getenv("KNOWNGOOD_CUPTI");
  if (!path || !libraries || log_file >= 0) return 1;
  log_file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  char *rest = strdup(libraries), *library;
  while ((library = strsep(&rest, "\n")))
    if (*library && subscribe_through(library)) {
      record_once("#watching");
      return 1;
    }
  record_once("#blind");
  return 1;
}
