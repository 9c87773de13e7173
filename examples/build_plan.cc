#include <ferrule/ferrule.h>

#include <filesystem>
#include <iostream>

int main() {
  const std::filesystem::path path = std::filesystem::temp_directory_path() / "shapes.plan";

  try {
    ferrule::Plan::build("demo/shapes.onnx").save(path);
  } catch (const ferrule::BuildError& error) {
    for (const ferrule::BuildProblem& problem : error.problems()) {
      std::cerr << problem.node << " (" << problem.op << "): " << problem.reason << '\n';
    }
    return 1;
  }
  const ferrule::Session session(path, {.map_weights = true});

  std::cout << path << " takes " << ferrule::describe(session.info().inputs[0]) << '\n';
}
