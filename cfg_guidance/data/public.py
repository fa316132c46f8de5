"""The public sets that need no data.path."""

from pathlib import Path

import numpy as np

from cfg_guidance.data.labels import classify
from cfg_guidance.data.source import Source, from_array
from cfg_guidance.runtime.download import Download, fetch

FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
DOWNLOADS = {
    "fashion_mnist": [
        Download(
            f"{FASHION}/train-images-idx3-ubyte.gz", "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        Download(
            f"{FASHION}/train-labels-idx1-ubyte.gz", "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
        ),
    ],
    "cifar10": [
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        )
    ],
}


def download_set(name: str, cache: Path) -> Path:
    """The set's archive, or the folder of its files."""
    folder = cache / "downloads" / name
    files = [fetch(file, folder, or_else="name your copy with data.path=") for file in DOWNLOADS[name]]
    return files[0] if len(files) == 1 else folder


def read_digits() -> Source:
    from sklearn.datasets import load_digits  # Slow to import, and only this set needs it.

    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
    source = from_array("scikit-learn's digits", pixels, classify(digits.target.tolist(), "their targets"))
    return source._replace(is_light=True)
