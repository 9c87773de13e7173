/* A program with Microsoft's ABI and no C runtime, which is as near to MSVC as Clang comes without
 * its headers. It builds and loads a plan through our import libraries, and exits with 42. */
#include <ferrule_trt.h>

const void* OrtGetApiBase(void);
void ExitProcess(unsigned status);

static void count(void* errors, const FerruleTrtMessage* message) {
  *(int*)errors += message->severity == 1;
}

static unsigned check(void) {
  int errors = 0;
  const FerruleTrtLog log = {count, &errors};
  if (ferrule_trt_parse("?", 1, NULL, &log) != NULL || errors != 1) return 1;
  const FerruleTrtEngine* network = ferrule_trt_parse(NULL, 0, "demo/shapes.onnx", &log);
  const FerruleTrtSettings settings = {network->tensors, NULL, 0, 0, 0, 1};
  const FerruleTrtPlan* plan = ferrule_trt_build(network, &settings, &log);
  const FerruleTrtEngine* engine = ferrule_trt_load(plan->data, plan->size, &log);
  const int is_right = engine->tensor_count == 2 && engine->tensors[0].shape.sizes[3] == 256;
  return is_right && errors == 1 && OrtGetApiBase() != NULL ? 42 : 2;
}

/* A return from here would end only this thread. */
void start(void) { ExitProcess(check()); }
