#include <third_party/webp.h>

#include <memory>
#include <new>
#include <span>

#include "vision/pictures/bytes.h"
#include "vision/pictures/codecs.h"
#include "vision/pictures/exif.h"
#include "vision/size.h"

namespace ferrule::vision {

Picture decode_webp(std::string_view file) {
  if (file.size() < std::uint64_t{8} + number_at(file, 4, 4)) cut_short("WebP");
  const WebPData data{unsigned_data(file), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  WebPIterator frame;
  if (!chunks || WebPDemuxGetFrame(chunks.get(), 1, &frame) == 0) {
    damaged("WebP", "its chunks are not valid");
  }
  if (frame.num_frames > 1) several_frames("WebP");
  const std::uint32_t width = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH);
  const std::uint32_t height = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT);
  Picture picture(static_cast<int>(width), static_cast<int>(height));

  // The one frame of an animation may be smaller than the canvas, and lies inside it.
  const std::size_t stride = width * kChannels;
  const std::span out =
      picture.pixels().subspan(frame.y_offset * stride + frame.x_offset * kChannels);
  WebPDecoderConfig config;
  WebPInitDecoderConfig(&config);
  config.output.colorspace = MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {out.data(), static_cast<int>(stride), out.size()};
  // Zeros, as in a download that has stopped, make pixels too. Unlike a flat picture's own zeros,
  // they are then not all needed.
  constexpr std::size_t kZeros = 32;
  const std::string_view coded = as_chars(frame.fragment.bytes, frame.fragment.size);
  if (coded.size() - coded.find_last_not_of('\0') > kZeros) {
    const std::unique_ptr<WebPIDecoder, void (*)(WebPIDecoder*)> partial(
        WebPIDecode(nullptr, 0, &config), WebPIDelete);
    if (WebPIUpdate(partial.get(), frame.fragment.bytes, coded.size() - kZeros / 2) ==
        VP8_STATUS_OK)
      cut_short("WebP");
  }
  const VP8StatusCode status = WebPDecode(frame.fragment.bytes, frame.fragment.size, &config);
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status != VP8_STATUS_OK) damaged("WebP", "its pixels do not decode");

  WebPChunkIterator exif{};
  WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif);
  return upright(std::move(picture), as_chars(exif.chunk.bytes, exif.chunk.size));
}

}  // namespace ferrule::vision
