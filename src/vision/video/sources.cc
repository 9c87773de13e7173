#include "vision/video/sources.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <ranges>
#include <system_error>

#include "base/errors.h"
#include "base/files.h"

namespace ferrule::vision {
namespace {

Words camera_arguments([[maybe_unused]] const Ffmpeg& ffmpeg, const std::string& name) {
#if defined(_WIN32)
  const std::string list =
      ffmpeg.ask({"-hide_banner", "-list_devices", "true", "-f", "dshow", "-i", "none"});
  return {"-f", "dshow", "-rtbufsize", "64M", "-i", "video=" + directshow_camera(list, name)};
#elif defined(__APPLE__)
  return {"-f", "avfoundation", "-framerate", "30", "-i", name + ":none"};
#else
  const bool is_number = name.find_first_not_of("0123456789") == std::string::npos;
  const std::filesystem::path device = is_number ? "/dev/video" + name : name;
  if (std::error_code ignored; !std::filesystem::is_character_file(device, ignored)) {
    fail(ErrorCode::NotFound, "camera {}: there is no device {}", name, display(device));
  }
  return {"-f", "v4l2", "-i", std::filesystem::absolute(device)};
#endif
}

/// Whether it is a transport stream that ends within a packet. Each has a G, which cameras put
/// after four bytes of their own.
bool is_cut_transport_stream(std::string_view start, std::uint64_t size) {
  return std::ranges::any_of(std::array<std::size_t, 2>{0, 4}, [&](std::size_t extra) {
    const std::size_t packet = 188 + extra;
    return start.size() > 3 * packet && start[extra] == 'G' && start[extra + packet] == 'G' &&
           start[extra + 2 * packet] == 'G' && size % packet != 0;
  });
}

void examine_file(const std::filesystem::path& path, Input& input) {
  File file(path);
  if (file.size() == 0) invalid("the file is empty");
  std::string start(std::min<std::uint64_t>(file.size(), 1 << 16), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  const auto has = [&](std::string_view part) { return start.find(part) != std::string::npos; };
  // By a picture's extension, ffmpeg would read only one frame, and take a % for a pattern. It
  // also takes the end of a web camera's saved stream for damage.
  if (start.starts_with("\xFF\xD8") || (start.starts_with("--") && has("image/jpeg"))) {
    input.arguments = {"-f", "mjpeg"};
  } else if (start.starts_with("\x89PNG")) {
    input.arguments = {"-f", has("acTL") ? "apng" : "png_pipe"};
  }
  input.is_file = true;
  input.is_cut = is_cut_transport_stream(start, file.size());
}

}  // namespace

Input::Input(const Ffmpeg& ffmpeg, const VideoSource& source, bool is_asked_live)
    : name(display(source.path)), is_live(is_asked_live) {
  if (source.path.native().find('\0') != std::string::npos ||
      source.camera_name.find('\0') != std::string::npos) {
    invalid("a video's name cannot hold a NUL");
  }
  if (source.kind == VideoSource::Kind::StandardInput) {
    name = "standard input";
    arguments = {"-protocol_whitelist", "pipe", "-i", "pipe:0"};
    standard_input = vision::standard_input();
    return;
  }
  const bool is_device = name.starts_with("/dev/video") || name.starts_with("/dev/v4l/");
  if (source.kind == VideoSource::Kind::Camera || is_device) {
    arguments = camera_arguments(ffmpeg, is_device ? name : source.camera_name);
    if (!is_device) name = "camera " + source.camera_name;
    is_live = true;
    return;
  }
  // To open a pipe here would take its writer from ffmpeg.
  if (!OutputFile::is_stream(source.path)) {
    in_context([&] { return name; }, [&] { examine_file(source.path, *this); });
    if (is_live) arguments.emplace_back("-re");
  }
  // A playlist could otherwise make ffmpeg open addresses on the network.
  arguments.insert(arguments.end(), {"-protocol_whitelist", "file", "-i", file_url(source.path)});
}

// A device has a line with its name in quotes, and then one with its address.
std::string directshow_camera(std::string_view list, std::string_view wanted) {
  std::string cameras;
  std::string_view name;
  int count = 0;
  for (const auto range :
       std::views::split(list.substr(0, list.find("DirectShow audio devices")), '\n')) {
    const std::string_view line(range.begin(), range.end());
    const std::size_t first = line.find('"');
    const std::size_t last = line.rfind('"');
    if (first == last) continue;
    const std::string_view in_quotes = line.substr(first + 1, last - first - 1);
    if (!line.substr(0, first).ends_with("Alternative name ")) {
      name = line.substr(last).starts_with("\" (audio)") ? "" : in_quotes;
    } else if (!name.empty()) {
      if (wanted == name || wanted == std::to_string(count)) return std::string(in_quotes);
      cameras += format("{}{} \"{}\"", count == 0 ? "" : ", ", count, name);
      ++count;
    }
  }
  fail(ErrorCode::NotFound, "camera {}: there is no such camera{}", wanted,
       cameras.empty() ? "" : ". There are: " + cameras);
}

}  // namespace ferrule::vision
