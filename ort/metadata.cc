#include "ort/memory.h"
#include "ort/session.h"

namespace ferrule::ort {

void SessionGetModelMetadata(const OrtSession& session, OrtModelMetadata*& out) {
  out = new OrtModelMetadata{session.model->session.info()};
}

void ModelMetadataGetProducerName(const OrtModelMetadata& model, OrtAllocator& allocator,
                                  char*& out) {
  out = copy_text(allocator, model.producer_name).release();
}

void ModelMetadataGetGraphName(const OrtModelMetadata& model, OrtAllocator& allocator, char*& out) {
  out = copy_text(allocator, model.graph_name).release();
}

void ModelMetadataGetDomain(const OrtModelMetadata& model, OrtAllocator& allocator, char*& out) {
  out = copy_text(allocator, model.domain).release();
}

void ModelMetadataGetDescription(const OrtModelMetadata& model, OrtAllocator& allocator,
                                 char*& out) {
  out = copy_text(allocator, model.description).release();
}

void ModelMetadataGetGraphDescription(const OrtModelMetadata& model, OrtAllocator& allocator,
                                      char*& out) {
  out = copy_text(allocator, model.graph_description).release();
}

void ModelMetadataGetVersion(const OrtModelMetadata& model, int64_t& out) {
  out = model.model_version;
}

void ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata& model, OrtAllocator& allocator,
                                          Text key, char*& out) {
  const auto found = model.metadata.find(std::string(key));
  out = found != model.metadata.end() ? copy_text(allocator, found->second).release() : nullptr;
}

void ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata& model, OrtAllocator& allocator,
                                           char**& out, int64_t& count) {
  std::vector<ClientArray<char>> keys;
  for (const auto& [key, value] : model.metadata) keys.push_back(copy_text(allocator, key));
  out = client_array<char*>(allocator, keys.size()).release();
  count = 0;
  for (ClientArray<char>& key : keys) out[count++] = key.release();
}

}  // namespace ferrule::ort
