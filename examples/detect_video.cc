#include <ferrule/video.h>

#include <filesystem>
#include <iostream>

int main() {
  const std::filesystem::path saved = "build/shapes.mp4";
  std::filesystem::create_directories(saved.parent_path());

  const ferrule::Detector detector("demo/shapes.onnx");
  ferrule::VideoDetector video(detector, ferrule::VideoSource::file("demo/shapes.mp4"));
  const ferrule::Annotator annotator(detector.names());
  ferrule::VideoWriter writer(saved, ferrule::OutputFile::Existing::Replace);
  for (ferrule::Frame frame; video.read(frame);) {
    annotator.draw(frame.picture, frame.detections);
    writer.write(frame);
  }
  writer.close();

  std::cout << std::filesystem::file_size(saved) << " bytes of video\n";
}
