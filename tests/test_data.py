import gzip
import hashlib
import io
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import settings_for, textures, write_classes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from torchvision.datasets import ImageFolder
from torchvision.datasets.mnist import read_image_file

from cfg_guidance.data import cache, public
from cfg_guidance.data.pixels import area_resize, to_pixels
from cfg_guidance.data.prepare import prepare
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.download import Download

COLOUR = settings_for("data.channels=3").data


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(path, **changes):
    return prepare(COLOUR.model_copy(update={"path": path and Path(path).absolute(), **changes}), Path("cache"))


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_idx(folder, pixels, labels, pack=bytes, suffix=""):
    Path(folder).mkdir(exist_ok=True)
    files = {
        "train-images-idx3-ubyte": struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes(),
        "train-labels-idx1-ubyte": struct.pack(">2I", 0x801, len(labels)) + bytes(labels),
    }
    for name, content in files.items():
        Path(folder, name + suffix).write_bytes(pack(content))


def serve(monkeypatch, server, name):
    folder, url = server
    files = [Download(f"{url}/{file.name}", hashlib.sha256(file.read_bytes()).hexdigest()) for file in folder.iterdir()]
    monkeypatch.setitem(public.DOWNLOADS, name, files)


def test_class_folders_equal_torchvisions():
    write_classes("set", classes=("b", "B", "a b", "é", "train", "10", "9"), each=3)
    ours, theirs = load("set"), ImageFolder("set")
    assert (ours.class_names, ours.labels.tolist()) == (theirs.classes, theirs.targets)
    assert np.array_equal(ours.images.transpose(0, 2, 3, 1), [np.asarray(image) for image, _ in theirs])


@pytest.mark.parametrize("form", ["root", "tar", "gz", "tar of tars", "tiny", "links", "litter", "processes"])
def test_every_form_gives_the_same_data(form, monkeypatch):
    pixels, path = write_classes("root/train"), "root/train"
    clean = load(path).summary.digest
    shutil.rmtree("cache")
    if form == "root":
        write_classes("root/val", seed=1)
        path = "root"
    elif form in ("tar", "gz"):
        with tarfile.open(path := "set.bin", "w:gz" if form == "gz" else "w") as archive:
            for file in sorted(Path("root").rglob("*.png"), reverse=True):
                archive.add(file, f"./{file}")
    elif form == "tar of tars":
        with tarfile.open(path := "set.tar.gz", "w:gz") as archive:
            for name in ("dog", "cat"):
                archive.add(shutil.make_archive(name, "tar", f"root/train/{name}"), f"{name}.tar")
    elif form == "tiny":
        for file in list(Path(path).rglob("*.png")):
            (file.parent / "images").mkdir(exist_ok=True)
            file.rename(file.parent / "images" / file.name.upper())
    elif form == "links":
        Path(path := "linked").mkdir()
        for name in ("cat", "dog"):
            Path(path, name).symlink_to(Path("root/train", name).absolute())
        Path("root/train/cat/loop").symlink_to(Path("root/train/cat").absolute())
    elif form == "litter":
        for name in ("cat/._0000.png", ".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png", "dog/Thumbs.db", "notes.txt"):
            Path(path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(path, name).write_text("litter")
    else:
        monkeypatch.setattr(cache, "WORTH_PROCESSES", 0)
    found = load(path)
    assert (found.summary.digest, found.class_names) == (clean, ["cat", "dog"])
    assert np.array_equal(found.images, pixels)


def test_synsets_get_their_names_and_keep_their_order():
    write_classes("set/train", classes=("n02", "n01"))
    Path("set/LOC_synset_mapping.txt").write_text("n02 ant, emmet\r\nn01 zebra\r\n\r\n", encoding="utf-8-sig")
    assert load("set").class_names == ["zebra", "ant"]


def test_the_cache_is_reused_until_an_image_changes(monkeypatch):
    write_classes("set")
    first = load("set").summary.digest
    with monkeypatch.context() as patched:
        patched.setattr(cache, "to_pixels", None)
        assert load("set").summary.digest == first
    assert load("set", resolution=4).images.shape == (8, 3, 4, 4)
    Image.new("RGB", (8, 8)).save("set/cat/0000.png")
    assert load("set").summary.digest != first


def test_a_cache_that_was_cut_short_is_rebuilt():
    pixels = write_classes("set")
    load("set")
    (file,) = Path("cache").rglob("images.npy")
    file.write_bytes(file.read_bytes()[:-10])
    assert np.array_equal(load("set").images, pixels)


def test_all_unreadable_files_are_named():
    write_classes("set", side=32)
    Path("set/cat/0001.png").write_text("no image")
    Path("set/dog/0002.png").write_bytes(Path("set/dog/0002.png").read_bytes()[:200])
    with pytest.raises(UserError, match=r"cat/0001.png: not an image\n  dog/0002.png: .*truncated"):
        load("set")
    assert not list(Path("cache").iterdir())


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_that_was_cut_anywhere_is_refused(mode):
    write_classes("set", each=2, side=16)
    with tarfile.open("set.tar", mode) as archive:
        archive.add("set")
        end = archive.offset
    whole = Path("set.tar").read_bytes()
    for size in range(0, min(end + 1, len(whole) - 200), 256):
        Path("set.tar").write_bytes(whole[:size])
        with pytest.raises(UserError, match="whole tar archive"):
            load("set.tar")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["notes.txt"], "holds no images"),
        (["a.png", "b.png"], "class folders side by side"),
        (["cat/a.png", "cat/b.png"], "two or more class folders"),
        (["cat/a.png", "dog/a.png", "cover.png"], "such as cover.png"),
        (["train/a.png", "test/a.png"], "train holds no class folders"),
        (["cifar-10-batches-py/data_batch_1"], "a pickle"),
        (["train-images-idx3-ubyte"], "is damaged"),
    ],
)
def test_a_layout_that_cannot_be_read_names_the_cause(files, cause):
    for name in files:
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_bytes(encode(Image.new("RGB", (8, 8))))
    with pytest.raises(UserError, match=cause):
        load("set")


def test_idx_equals_torchvisions_and_downloads_itself(server, monkeypatch):
    pixels, labels = textures(5, 8, seed=0)[:, 0].contiguous().numpy(), [2, 0, 1, 1, 0]
    write_idx("plain", pixels, labels)
    found = load("plain", channels=1)
    assert np.array_equal(found.images[:, 0], read_image_file("plain/train-images-idx3-ubyte"))
    assert (found.labels.tolist(), found.class_names) == (labels, ["0", "1", "2"])

    write_idx(server[0], pixels, labels, gzip.compress, ".gz")
    serve(monkeypatch, server, "fashion_mnist")
    assert load(None, public="fashion_mnist", channels=1).summary.digest == found.summary.digest


def test_cifar_downloads_itself_and_leaves_out_the_test_batch(server, monkeypatch):
    pixels = textures(12, 32, seed=0).numpy()
    Path("cifar/cifar-10-batches-bin").mkdir(parents=True)
    for i, name in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]):
        records = [bytes([j % 10]) + pixels[j].tobytes() for j in (2 * i, 2 * i + 1)]
        Path("cifar/cifar-10-batches-bin", name).write_bytes(b"".join(records))
    shutil.make_archive(server[0] / "cifar-10-binary", "gztar", "cifar")
    serve(monkeypatch, server, "cifar10")
    found = load(None, public="cifar10", resolution=32)
    assert np.array_equal(found.images, pixels[:10])
    assert (found.labels.tolist(), found.class_names[8]) == (list(range(10)), "ship")


def test_digits_lose_nothing():
    found, digits = load(None, channels=1), load_digits()
    assert np.array_equal(np.round(found.images[:, 0] / 255 * 16), digits.images)
    assert np.array_equal(found.labels, digits.target)


@given(side=st.integers(1, 40), resolution=st.integers(1, 16))
def test_area_resize_is_the_mean_over_each_new_pixel(side, resolution):
    square = np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8)
    fine = square.repeat(resolution, axis=0).repeat(resolution, axis=1)
    means = fine.reshape(resolution, side, resolution, side, 3).mean(axis=(1, 3))
    assert np.array_equal(area_resize(square, resolution), np.floor(means + 0.5))


def test_the_crop_is_central():
    wide = np.zeros((16, 40, 3), np.uint8)
    wide[:, 12:28] = 200
    for pixels in (wide, wide.transpose(1, 0, 2)):
        assert (to_pixels(pixels, COLOUR) == 200).all()


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "16 bits"])
def test_every_kind_of_pixel_keeps_its_level(mode):
    levels = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)
    image = Image.fromarray(levels * np.uint16(257)) if mode == "16 bits" else Image.fromarray(levels).convert(mode)
    assert np.array_equal(to_pixels(encode(image, "TIFF" if mode == "CMYK" else "PNG"), COLOUR), [levels] * 3)


def test_photographs_are_turned_upright_except_for_imagenet():
    pixels, exif = textures(1, 8, seed=0)[0].numpy(), Image.Exif()
    exif[0x0112] = 6
    content = encode(Image.fromarray(pixels.transpose(1, 2, 0)), exif=exif)
    own, imagenet = (
        settings_for(f"experiment={name} data.resolution=8").data for name in ("imagenet64_small", "imagenet64")
    )
    assert np.array_equal(to_pixels(content, own), np.rot90(pixels, -1, axes=(1, 2)))
    assert np.array_equal(to_pixels(content, imagenet), pixels)
