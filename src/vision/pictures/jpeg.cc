#include <third_party/jpeg.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdlib>
#include <new>
#include <span>

#include "vision/pictures/bytes.h"
#include "vision/pictures/codecs.h"
#include "vision/pictures/exif.h"
#include "vision/size.h"

namespace ferrule::vision {
namespace {

using namespace std::string_view_literals;

/// Turns libjpeg's errors, and its warnings of lost pixels, into exceptions. It prints nothing.
class JpegErrors : public jpeg_error_mgr {
 public:
  JpegErrors() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr codec) {
      auto& self = *static_cast<JpegErrors*>(codec->err);
      self.format_message(codec, self.message_.data());
      std::longjmp(self.jump_, 1);
    };
    emit_message = [](j_common_ptr codec, int level) {
      auto& self = *static_cast<JpegErrors*>(codec->err);
      self.ran_out_ |= self.msg_code == JWRN_JPEG_EOF;
      if (level < 0 && std::ranges::count(kHarmless, self.msg_code) == 0) self.error_exit(codec);
    };
  }

  /// Every call of libjpeg is made in this. It leaves `calls` by longjmp, so they may hold nothing
  /// that has a destructor.
  template <class Calls>
  void guard(const Calls& calls) {
    if (setjmp(jump_) != 0) raise();
    calls();
  }

  /// Whether libjpeg has reached the file's end, and made up an end marker.
  bool ran_out() const { return ran_out_; }

 private:
  static constexpr auto kHarmless =
      std::to_array<int>({JWRN_ADOBE_XFORM, JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_JPEG_EOF,
                          JWRN_NOT_SEQUENTIAL});

  [[noreturn]] void raise() const {
    if (ran_out_) cut_short("JPEG");
    switch (msg_code) {
      case JERR_OUT_OF_MEMORY:
        throw std::bad_alloc();
      case JERR_ARITH_NOTIMPL:
        invalid("expected a JPEG file with Huffman codes, got one with arithmetic coding");
      case JERR_BAD_PRECISION:
      case JERR_SOF_UNSUPPORTED:
        invalid("expected a baseline or progressive JPEG of 8 bits: {}", message_.data());
      default:
        damaged("JPEG", message_.data());
    }
  }

  std::jmp_buf jump_;
  std::array<char, JMSG_LENGTH_MAX> message_{};
  bool ran_out_ = false;
};

/// As Pillow does it. Files hold each ink inverted.
void cmyk_to_rgb(std::span<const std::uint8_t> inks, std::uint8_t* out) {
  for (std::size_t i = 0; i < inks.size(); i += 4) {
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      *out++ = static_cast<std::uint8_t>((inks[i + channel] * inks[i + 3] + 127) / 255);
    }
  }
}

class JpegDecoder {
 public:
  explicit JpegDecoder(std::string_view file) : file_(file) {
    codec_.err = &errors_;
    codec_.client_data = this;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&codec_); }

  /// Call it first, and once. Returns the number of pixels.
  std::size_t read_header() {
    errors_.guard([&] {
      jpeg_create_decompress(&codec_);
      jpeg_mem_src(&codec_, unsigned_data(file_), static_cast<unsigned long>(file_.size()));
      jpeg_set_marker_processor(&codec_, JPEG_APP0 + 1, read_metadata);
      jpeg_set_marker_processor(&codec_, JPEG_APP0 + 2, read_metadata);
      jpeg_read_header(&codec_, TRUE);
    });
    return checked_area(codec_.image_width, codec_.image_height);
  }

  Picture read_pixels() {
    // Each block takes a bit at least, so a small file cannot ask for much memory.
    std::size_t blocks = 0;
    for (const jpeg_component_info& component : components()) {
      blocks += std::size_t{component.width_in_blocks} * component.height_in_blocks;
    }
    if (blocks / 8 > unread().size()) cut_short("JPEG");

    const bool is_cmyk = codec_.num_components == 4;
    codec_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    errors_.guard([&] {
      codec_.buffered_image = jpeg_has_multiple_scans(&codec_);
      jpeg_start_decompress(&codec_);
    });
    if (codec_.buffered_image) read_scans();

    Picture picture(static_cast<int>(codec_.output_width), static_cast<int>(codec_.output_height));
    std::vector<std::uint8_t> inks(is_cmyk ? std::size_t{4} * codec_.output_width : 0);
    errors_.guard([&] {
      std::uint8_t* out = picture.pixels().data();
      for (int y = 0; y < picture.height(); ++y, out += picture.width() * kChannels) {
        JSAMPROW row = is_cmyk ? inks.data() : out;
        jpeg_read_scanlines(&codec_, &row, 1);
        cmyk_to_rgb(inks, out);
      }
    });
    check_end_of_scan();
    return picture;
  }

  std::string_view exif() const { return exif_; }

  /// Whether the file says that other pictures are attached to this one: a second view, a gain map
  /// or a map of depth.
  bool has_attachments() const { return has_attachments_ || file_.ends_with("SEFT"); }  // Samsung.

  std::string_view unread() const {
    if (errors_.ran_out()) return {};
    const std::size_t marker = codec_.unread_marker == 0 ? 0 : 2;
    return file_.substr(file_.size() - codec_.src->bytes_in_buffer - marker);
  }

 private:
  /// libjpeg's own way to keep segments takes quadratic time.
  static boolean read_metadata(j_decompress_ptr codec) {
    auto& self = *static_cast<JpegDecoder*>(codec->client_data);
    const std::string_view rest =
        as_chars(codec->src->next_input_byte, codec->src->bytes_in_buffer);
    const std::uint32_t length = std::max(number_at(rest, 0, 2, true), std::uint32_t{2});
    if (length <= rest.size()) {
      const std::string_view segment = rest.substr(2, length - 2);
      if (self.exif_.empty() && segment.starts_with(kExifSignature)) self.exif_ = segment;
      self.has_attachments_ |=
          segment.starts_with("MPF\0"sv) || (segment.starts_with("http://ns.adobe.com/") &&
                                             segment.find("Container") != std::string_view::npos);
    }
    codec->src->skip_input_data(codec, static_cast<long>(length));
    return TRUE;
  }

  std::span<const jpeg_component_info> components() const {
    return {codec_.comp_info, static_cast<std::size_t>(codec_.num_components)};
  }

  bool has_every_scan() const {
    return std::ranges::all_of(components(), [&](const jpeg_component_info& component) {
      if (!codec_.progressive_mode) return component.quant_table != nullptr;
      // How many bits of each coefficient are still to come, or -1 for all.
      return std::ranges::count(codec_.coef_bits[component.component_index], 0) == DCTSIZE2;
    });
  }

  void read_scans() {
    constexpr int kMostScans = 100;  // Each may take a pass over the picture, in a few bytes.
    for (int status = JPEG_REACHED_SOS; status != JPEG_SCAN_COMPLETED || !has_every_scan();) {
      if (codec_.input_scan_number > kMostScans) {
        invalid("expected a JPEG file of at most {} scans", kMostScans);
      }
      errors_.guard([&] { status = jpeg_consume_input(&codec_); });
      if (status == JPEG_REACHED_EOI) cut_short("JPEG");
      if (status == JPEG_SCAN_COMPLETED) check_end_of_scan();
    }
    errors_.guard([&] { jpeg_start_output(&codec_, codec_.input_scan_number); });
  }

  /// JPEG has no checksum, and any bytes make some pixels. Damage shows in where the last block
  /// ends: only padding may lie between there and the next marker.
  void check_end_of_scan() const {
    constexpr std::size_t kSlack = 8;  // Webcams leave a few bytes. libjpeg reads as many ahead.
    std::string_view rest = unread();
    const std::string_view read = file_.substr(0, file_.size() - rest.size());
    std::size_t marker = rest.find('\xFF');
    while (marker < rest.size() && rest.substr(marker + 1).starts_with('\0')) {
      marker = rest.find('\xFF', marker + 1);
    }
    rest = rest.substr(0, marker);
    if (rest.empty()) return;
    const char padding = rest[rest.size() / 2];
    if (rest.size() - std::ranges::count(rest, padding) > kSlack) {
      damaged("JPEG", "its data goes on after the last block");
    }
    if (read.size() - read.find_last_not_of(padding) > 2 * kSlack) cut_short("JPEG");
  }

  std::string_view file_;
  JpegErrors errors_;
  jpeg_decompress_struct codec_{};
  std::string_view exif_;
  bool has_attachments_ = false;
};

/// Whether what follows a picture of `area` pixels is another frame, and not a thumbnail.
bool is_next_frame(std::string_view trailer, std::size_t area) {
  constexpr std::size_t kLongestGap = 4096;  // For the headers of a camera's HTTP stream.
  const std::size_t start = trailer.find("\xFF\xD8\xFF");
  if (start == std::string_view::npos) return false;
  if (start - std::ranges::count(trailer.substr(0, start), '\0') > kLongestGap) return false;
  try {
    return JpegDecoder(trailer.substr(start)).read_header() > area / 2;
  } catch (const Error&) {
    return false;
  }
}

struct JpegEncoder {
  JpegErrors errors;
  jpeg_compress_struct codec{.err = &errors};
  unsigned char* file = nullptr;
  unsigned long size = 0;

  ~JpegEncoder() {
    // After an error, only this says where the file has moved to as it grew.
    if (file != nullptr) codec.dest->term_destination(&codec);
    std::free(file);
    jpeg_destroy_compress(&codec);
  }
};

}  // namespace

Picture decode_jpeg(std::string_view file) {
  JpegDecoder decoder(file);
  const std::size_t area = decoder.read_header();
  Picture picture = decoder.read_pixels();
  if (!decoder.has_attachments() && is_next_frame(decoder.unread(), area)) several_frames("JPEG");
  return upright(std::move(picture), decoder.exif());
}

std::vector<std::byte> encode_jpeg(const Picture& picture) {
  constexpr int kQuality = 90;
  JpegEncoder encoder;
  jpeg_compress_struct& codec = encoder.codec;
  encoder.errors.guard([&] {
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &encoder.file, &encoder.size);
    codec.image_width = picture.width();
    codec.image_height = picture.height();
    codec.input_components = kChannels;
    codec.in_color_space = JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, kQuality, TRUE);
    jpeg_start_compress(&codec, TRUE);
    const std::size_t stride = picture.width() * kChannels;
    while (codec.next_scanline < codec.image_height) {
      auto* row = const_cast<std::uint8_t*>(&picture.pixels()[codec.next_scanline * stride]);
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  const std::span<const std::byte> bytes = std::as_bytes(std::span(encoder.file, encoder.size));
  return {bytes.begin(), bytes.end()};
}

}  // namespace ferrule::vision
