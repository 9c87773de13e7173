// usage: PROGRAM MODEL PICTURE. Runs the demo's model, and reports each thing that worked.

#include <ferrule/detector.h>
#include <ferrule/ferrule.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  std::cout << "ferrule " << ferrule::version() << '\n';

  const ferrule::Session session(arguments[1]);
  const ferrule::Tensor images(ferrule::DataType::Float32, {1, 3, 256, 256});
  std::cout << session.run({{"images", images}})[0].size() << " numbers\n";

  const ferrule::Session isolated(arguments[1], {.isolate = true});
  const std::size_t size = isolated.run({{"images", images}})[0].size();
  if (isolated.worker_pid()) std::cout << size << " numbers from a worker\n";

  const ferrule::Detector detector(arguments[1]);
  std::cout << detector.detect(ferrule::Picture::load(arguments[2])).size() << " shapes\n";

  try {
    session.run({});
  } catch (const ferrule::Error& error) {
    if (error.code() == ferrule::ErrorCode::InvalidArgument) std::cout << "caught an error\n";
  }
}
