#pragma once

// The double is a libcuda.so.1 for tests, with two cards that really run ferrule's kernels. Work
// runs as late, and a graph's nodes in as odd an order, as CUDA allows. A call that breaks a rule
// of the driver's, or one of ours, prints the rule and aborts.
//
// With CUDA_DOUBLE_SM=75 the kernels take their paths for that architecture, where they have one.
// With CUDA_DOUBLE_WRONG_KERNEL=softmax that kernel leaves out half of its blocks.
// With CUDA_DOUBLE_EXPECT_RELEASE set, no context may still be retained when the process ends.
// With CUDA_DOUBLE_SETUP_MS=100 the first cuInit, context, module and launch each register an exit
// handler, and then take that long. No call may be in flight when one runs, or come afterwards.
//
// These are the functions that it has beyond the driver's.
extern "C" {

/// Starts again, as before cuInit. The architectures are such as 86; at first they are 86 and 90,
/// under a driver for 12080. No context may be retained.
void cuda_double_reset(int driver_version, int first_architecture, int second_architecture);

/// After `passes` more calls of the function, one fails with `result`. "*" counts the calls of all
/// functions that a program must expect to fail.
void cuda_double_fail(const char* function, int passes, int result);

/// Whether that failure is still to come. Asking cancels it.
int cuda_double_cancel_failure();

/// The card's next kernel fails with this sticky error.
void cuda_double_fail_kernel(int card, int result);

/// While it is held, no query finds that work has ended, and cuCtxSynchronize does not return.
void cuda_double_hold(int is_held);

/// Acts as the driver's own exit handler does.
void cuda_double_shut_down();

/// How many "contexts", "streams", "events", "modules", "graphs" or "allocations" there are; how
/// many "kernels" have run, or "bytes uploaded" and "bytes downloaded"; or else how often the
/// function of that name has been called.
long cuda_double_count(const char* what);
}
