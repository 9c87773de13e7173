// ferrule-worker, the process that an isolated session runs in. Only the library starts it.

#include "worker/entry.h"

int main(int count, char** words) { return ferrule::isolation::worker_main(count, words); }
