// Stands for somebody else's DLL, such as the onnxruntime.dll in System32.
extern "C" __declspec(dllexport) const void* OrtGetApiBase() { return nullptr; }
