"""Mining of images and sounds whose paths are in a column."""
