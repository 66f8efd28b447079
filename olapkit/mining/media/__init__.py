"""Mining of images and sounds whose paths are in a column."""

METHODS: dict[str, str] = {
    "image_features": "features",
    "audio_features": "features",
    "similar_images": "searching",
    "similar_sounds": "searching",
}
