"""Real inputs: scikit-image's photographs, and text."""

from functools import cache

import numpy as np
import skimage.data
from PIL import Image
from transformers import AutoTokenizer

from bench.store import Array, Feed

PHOTOGRAPHS = ("chelsea", "astronaut", "coffee", "rocket", "camera", "coins", "clock", "page")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SENTENCES = (
    "The falcon climbed above the ridge and waited for the wind to turn.",
    "A compiler translates a program into instructions that a processor can run.",
    "Add the flour slowly, and stir until the sauce begins to thicken.",
    "The last train to the coast leaves at a quarter past eleven.",
    "Interest rates fell for the third month in a row.",
    "Her second novel is set in a fishing village during a long winter.",
    "Please restart the router if the connection drops again.",
    "Glaciers carve valleys that are wide at the bottom and steep at the sides.",
    "The goalkeeper saved two penalties in the final.",
    "Take one tablet with water every eight hours.",
    "Birds of prey hunt by sight, often from a great height.",
    "Bread needs time to rise before it goes into the oven.",
)


@cache
def photograph(index: int) -> Image.Image:
    """Past the last photograph they start again, as ever tighter crops."""
    zoom, which = divmod(index, len(PHOTOGRAPHS))
    image = Image.fromarray(getattr(skimage.data, PHOTOGRAPHS[which])()).convert("RGB")
    left, top = (int(side * 0.4 * zoom / (zoom + 3)) for side in image.size)
    return image.crop((left, top, image.width - left, image.height - top))


def planes(images: list[Image.Image]) -> Array:
    """RGB in NCHW, as float32 from 0 to 255."""
    return np.ascontiguousarray(np.array(images).transpose(0, 3, 1, 2), np.float32)


def unit_images(batch: int, height: int, width: int, first: int = 0) -> Array:
    """From 0 to 1."""
    return planes([photograph(first + i).resize((width, height)) for i in range(batch)]) / np.float32(255)


def imagenet_images(batch: int, height: int, width: int, first: int = 0) -> Array:
    mean, std = np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)[:, :, None, None]
    return np.asarray((unit_images(batch, height, width, first) - mean) / std)


def letterboxed(index: int, side: int) -> Array:
    """YOLOX's input: BGR from 0 to 255, scaled to fit at the top left, padded with 114."""
    image = photograph(index)
    scale = side / max(image.size)
    canvas = Image.new("RGB", (side, side), (114, 114, 114))
    canvas.paste(image.resize((int(image.width * scale), int(image.height * scale))))
    return planes([canvas])[:, ::-1].copy()


def prose(first: int = 0) -> str:
    """About 700 tokens."""
    return " ".join((SENTENCES[first:] + SENTENCES[:first]) * 4)


def tokens(repository: str, texts: list[str], length: int) -> Feed:
    """The texts, cut or padded to the length by the repository's tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(repository)
    encoded = tokenizer(texts, max_length=length, truncation=True, padding="max_length")
    return {name: np.array(values, np.int64) for name, values in encoded.items()}


def voice(count: int, rate: int = 16000) -> Array:
    """A sound like a run of vowels: harmonics of a gliding pitch, in syllables."""
    time = np.arange(count) / rate
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(5 * time)) / rate
    harmonics = sum(np.sin(k * phase) * (1.2 + np.sin(k / 2 + 9 * time)) / k for k in range(1, 24))
    noise = np.random.default_rng(0).normal(0, 0.003, count)
    return np.asarray(0.1 * harmonics * np.sin(11 * time + 1) ** 2 + noise, np.float32)
