"""Real photos and sentences that come with installed packages."""

import pydoc_data.topics
import re

import numpy as np

_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "stereo_motorcycle")
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def photos(count: int, seed: int) -> list[np.ndarray]:
    """Square parts of scikit-image's photos, as an ImageNet classifier takes them."""
    import skimage

    rng, found = np.random.default_rng(seed), []
    for number in range(count):
        photo = getattr(skimage.data, _PHOTOS[number % len(_PHOTOS)])()
        photo = photo[0] if isinstance(photo, tuple) else photo
        side = int(min(photo.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
        part = skimage.transform.resize(photo[top : top + side, left : left + side], [224, 224])
        found.append((np.float32(part[None]) - _MEAN) / _DEVIATION)
    return found


def paragraphs(count: int, seed: int) -> list[str]:
    """From the manual of Python."""
    texts = re.split(r"\n\s*\n", "\n\n".join(pydoc_data.topics.topics.values()))
    prose = sorted({" ".join(text.split()) for text in texts if len(text.split()) > 80})
    return list(np.random.default_rng(seed).choice(prose, count, replace=False))
