#include <third_party/png.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <new>

#include "vision/pictures/bytes.h"
#include "vision/pictures/codecs.h"
#include "vision/pictures/exif.h"
#include "vision/size.h"

namespace ferrule::vision {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view file)
      : file_(file),
        codec_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                      [](png_structp, png_const_charp /*warning*/) {})),
        info_(png_create_info_struct(codec_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&codec_, &info_, nullptr); }

  Picture decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    if (!succeeds([&] { read_header(); })) raise();
    if (frames_ > 1) several_frames("PNG");
    const png_uint_32 width = png_get_image_width(codec_, info_);
    const png_uint_32 height = png_get_image_height(codec_, info_);
    checked_area(width, height);
    constexpr std::size_t kBestCompression = 1032;  // So a small file cannot ask for much memory.
    if (png_get_rowbytes(codec_, info_) * height / kBestCompression > file_.size())
      cut_short("PNG");

    Picture picture(static_cast<int>(width), static_cast<int>(height));
    if (!succeeds([&] { read_pixels(picture); })) raise();
    // The pixels are whole, so what is wrong after them does no harm. EXIF may be there.
    succeeds([&] { png_read_end(codec_, info_); });
    return upright(std::move(picture), exif_);
  }

 private:
  /// libpng leaves `calls` by longjmp, so they may hold nothing that has a destructor.
  template <class Calls>
  bool succeeds(const Calls& calls) {
    if (setjmp(jump_) != 0) return false;
    calls();
    return true;
  }

  [[noreturn]] void raise() const {
    if (ran_out_) cut_short("PNG");
    damaged("PNG", message_.data());
  }

  static PngDecoder& of(png_structp codec) {
    return *static_cast<PngDecoder*>(png_get_error_ptr(codec));
  }

  static void on_error(png_structp codec, png_const_charp message) {
    PngDecoder& self = of(codec);
    std::string_view(message).copy(self.message_.data(), self.message_.size() - 1);
    std::longjmp(self.jump_, 1);
  }

  static void on_read(png_structp codec, png_bytep out, std::size_t count) {
    PngDecoder& self = of(codec);
    self.ran_out_ = count > self.file_.size() - self.position_;
    if (self.ran_out_) png_error(codec, "");
    std::memcpy(out, self.file_.data() + self.position_, count);
    self.position_ += count;
  }

  /// Gets each chunk that the pixels do not depend on, just after its checksum has been read.
  static int on_chunk(png_structp codec, png_unknown_chunkp chunk) {
    PngDecoder& self = of(codec);
    const std::string_view name = as_chars(chunk->name, 4);
    const std::string_view data = self.file_.substr(self.position_ - 4 - chunk->size, chunk->size);
    if (name == "eXIf") self.exif_ = data;
    if (name == "acTL") self.frames_ = number_at(data, 0, 4, true);
    return 1;
  }

  void read_header() {
    png_set_read_fn(codec_, nullptr, on_read);
    png_set_user_limits(codec_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours are lower.
    png_set_chunk_malloc_max(codec_, file_.size());
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER, unsigned_data("acTL"), 1);
    png_set_read_user_chunk_fn(codec_, nullptr, on_chunk);
    png_read_info(codec_, info_);
  }

  void read_pixels(Picture& picture) {
    png_set_expand(codec_);
    png_set_strip_16(codec_);
    png_set_strip_alpha(codec_);
    png_set_gray_to_rgb(codec_);
    const int passes = png_set_interlace_handling(codec_);
    png_read_update_info(codec_, info_);
    const std::size_t stride = picture.width() * kChannels;
    if (png_get_rowbytes(codec_, info_) != stride) png_error(codec_, "its pixels are not RGB");
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < picture.height(); ++y) {
        png_read_row(codec_, &picture.pixels()[y * stride], nullptr);
      }
    }
  }

  std::string_view file_;
  std::size_t position_ = 0;
  bool ran_out_ = false;
  std::jmp_buf jump_;
  std::array<char, 256> message_{};
  std::string_view exif_;
  std::uint32_t frames_ = 1;
  png_structp codec_;
  png_infop info_;
};

}  // namespace

Picture decode_png(std::string_view file) { return PngDecoder(file).decode(); }

}  // namespace ferrule::vision
