#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "ferrule/session.h"
#include "vision/placing.h"
#include "vision/ports.h"

namespace ferrule::vision {

/// Runs a detector whose pictures go to its CUDA card as bytes. A small model there looks up each
/// byte's level, so the detector gets the very bits of `planes_of`. For any number of
/// threads.
class CardFeeder {
 public:
  /// Null unless only the session's card reads the picture.
  static std::unique_ptr<CardFeeder> make(const Session& detector, const Ports& ports,
                                          const Canvas& canvas);

  CardFeeder(const Session& detector, Ports ports, const Session& lookup);
  CardFeeder(const CardFeeder&) = delete;
  CardFeeder& operator=(const CardFeeder&) = delete;
  ~CardFeeder();

  std::vector<Tensor> run(std::span<const Placed> batch, RunOptions options) const;

 private:
  /// One run's memory, which is slow to allocate.
  struct Buffers {
    Tensor pixels;
    DeviceTensor planes;
  };

  // These take no lock, which a fork might leave held.
  std::unique_ptr<Buffers> borrow(std::size_t count) const;
  void give_back(Buffers* owned) const noexcept;

  const Session detector_;
  const Ports ports_;
  const Session lookup_;
  mutable std::array<std::atomic<Buffers*>, 64> spares_{};  // Owned.
};

}  // namespace ferrule::vision
