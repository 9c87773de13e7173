// usage: PROGRAM JPEG. Decodes with ferrule and with the system's libraries, and says if they
// agree.

#include <cstdio>
// jpeglib.h needs that first.
#include <ferrule/picture.h>
#include <jpeglib.h>
#include <png.h>

#include <algorithm>

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const ferrule::Picture picture = ferrule::Picture::load(arguments[1]);
  std::vector<std::uint8_t> pixels(picture.pixels().size());

  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors)};
  jpeg_create_decompress(&jpeg);
  jpeg_stdio_src(&jpeg, std::fopen(arguments[1], "rb"));
  jpeg_read_header(&jpeg, TRUE);
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = &pixels[std::size_t{3} * jpeg.output_width * jpeg.output_scanline];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  if (std::ranges::equal(pixels, picture.pixels())) std::puts("the same JPEG");

  std::ranges::fill(pixels, 0);
  const std::vector<std::byte> file = picture.encode(ferrule::PictureFormat::Png);
  png_image png{.version = PNG_IMAGE_VERSION};
  png_image_begin_read_from_memory(&png, file.data(), file.size());
  png_image_finish_read(&png, nullptr, pixels.data(), 0, nullptr);
  if (std::ranges::equal(pixels, ferrule::Picture::decode(file).pixels()))
    std::puts("the same PNG");
}
