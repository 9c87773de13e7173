#include <ferrule/detector.h>

#include <iostream>

int main() {
  const ferrule::Detector detector("demo/shapes.onnx", {.confidence = 0.5F});
  ferrule::Picture picture = ferrule::Picture::load("demo/pictures/wide.jpg");
  const std::vector<ferrule::Detection> found = detector.detect(picture);  // From any thread.
  for (const ferrule::Detection& each : found) {
    std::cout << each.name << " at " << each.box.left << ", " << each.box.top << '\n';
  }
  ferrule::annotate(picture, found);
  const std::vector<std::byte> png = picture.encode(ferrule::PictureFormat::Png);
  std::cout << png.size() << " bytes of PNG\n";
}
