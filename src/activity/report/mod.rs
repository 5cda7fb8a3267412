//! Where the GPU time went.
