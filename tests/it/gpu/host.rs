//! A program that ends well without the layer ends well with it.
