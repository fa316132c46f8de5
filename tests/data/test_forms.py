import gzip
import hashlib
import shutil
import struct
import tempfile
import unicodedata
from pathlib import Path

import forms
import numpy as np
import pytest
from forms import FORMS, write_files
from helpers import encode, load_data, pairs, textures, write_classes
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from torchvision.datasets import ImageFolder
from torchvision.datasets.mnist import read_image_file

from cfg_guidance.data import public
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.download import Download

pytestmark = pytest.mark.usefixtures("cfg")  # For its empty folder.
PIXELS = textures(6, 8, seed=0).numpy()
LABELS = [1, 0, 2, 0, 1, 2]
ITEMS = [(f"n0{label}", encode(image)) for label, image in zip(LABELS, PIXELS, strict=True)]
PNG = ITEMS[0][1]


def contents(dataset):
    return pairs(dataset.images(np.arange(len(dataset.labels))), dataset.labels)


def write_idx(folder, pixels, labels, pack=bytes, suffix=""):
    files = {
        "train-images-idx3-ubyte": struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes(),
        "train-labels-idx1-ubyte": struct.pack(">2I", 0x801, len(labels)) + bytes(labels),
    }
    write_files(Path(folder), {name + suffix: pack(content) for name, content in files.items()})


def serve(monkeypatch, server, name):
    folder, url = server
    files = [Download(f"{url}/{file.name}", hashlib.sha256(file.read_bytes()).hexdigest()) for file in folder.iterdir()]
    monkeypatch.setitem(public.DOWNLOADS, name, files)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=5)
@given(extra=st.lists(st.integers(0, 2), max_size=6), side=st.integers(1, 12), seed=st.integers(0, 99))
def test_every_form_gives_the_same_pixels_and_labels_in_the_same_order(form, extra, side, seed):
    labels = np.random.default_rng(seed).permutation([0, 1, 2, *extra])
    pixels = np.random.default_rng(seed).integers(0, 256, (len(labels), 3, side, side), np.uint8)
    items = [(f"n0{label}", encode(image)) for label, image in zip(labels, pixels, strict=True)]
    folder = Path(tempfile.mkdtemp(dir="."))
    found = load_data(FORMS[form](folder / "given", items), folder / "one", resolution=side)
    plain = load_data(FORMS["folders"](folder / "plain", items[::-1]), folder / "other", resolution=side)
    assert contents(found) == pairs(pixels, labels)
    assert found.summary.digest == plain.summary.digest
    assert np.array_equal(found.images(np.arange(len(labels))), plain.images(np.arange(len(labels))))
    assert found.summary.numbered == (form in ("parquet", "webdataset", "edm zip", "edm folder", "adm"))


def test_class_folders_equal_torchvisions():
    write_classes("set", classes=("b", "B", "a b", "é", "train", "10", "9"), each=3)
    ours, theirs = load_data("set"), ImageFolder("set")
    assert ours.class_names == theirs.classes
    assert contents(ours) == pairs([np.asarray(image).transpose(2, 0, 1) for image, _ in theirs], theirs.targets)


@pytest.mark.parametrize("mess", ["case", "on top", "links", "litter", "accents", "packed too", "named split"])
def test_folders_as_people_have_them_equal_clean_ones(mess):
    items = [(name.replace("n0", "é "), content) for name, content in ITEMS]
    files = forms.in_classes(items, "{c}/{c} ({i}).png")
    litter = [
        "é 0/._a.png",
        ".ipynb_checkpoints/a.png",
        "__MACOSX/é 0/a.png",
        "é 1/Thumbs.db",
        "notes.txt",
        "é 2/a.xml",
    ]
    messy = {
        "case": {name.replace(".png", ".PnG"): content for name, content in files.items()},
        "on top": {f"export/photos/{name}": content for name, content in files.items()},
        "litter": files | dict.fromkeys(litter, b"litter"),
        "accents": {unicodedata.normalize("NFD", name): content for name, content in files.items()},
        "packed too": files | {"all.tar": forms.tar_of(files)},
        "named split": {f"ILSVRC2012_img_train/{name}": c for name, c in files.items()} | {"img_val/a.png": PNG},
    }
    if mess == "links":
        Path("set").mkdir()
        for folder in write_files(Path("elsewhere").absolute(), files).iterdir():
            Path("set", folder.name).symlink_to(folder)
            (folder / "loop").symlink_to(folder)
    else:
        write_files(Path("set"), messy[mess])
    found = load_data("set")
    assert (contents(found), found.class_names) == (pairs(PIXELS, LABELS), ["é 0", "é 1", "é 2"])


def test_images_beside_tars_hide_none_of_them():
    tars, first = forms.class_tars(ITEMS), {"n00/n00_0.JPEG": ITEMS[1][1]}
    folders = {
        "val unpacked": {"img_train.tar": forms.tar_of(tars), "val/n00/a.png": PNG, "val/n01/a.png": PNG},
        "half unpacked": tars | first,
    }
    for name, files in folders.items():
        assert contents(load_data(write_files(Path(name), files))) == pairs(PIXELS, LABELS)
    shards = write_files(forms.webdataset(Path("shards"), ITEMS), {"preview.png": PNG})
    assert contents(load_data(shards)) == pairs(PIXELS, LABELS)


def test_a_missing_webdataset_shard_is_named():
    shards = forms.webdataset(Path("shards"), ITEMS)
    (shards / "imagenet1k-train-0001.tar").rename(shards / "imagenet1k-train-0002.tar")
    with pytest.raises(UserError, match="lacks part 1"):
        load_data(shards)


def test_train_and_test_in_a_class_name_are_no_split():
    names = ["american_bulldog", "american_test_tube", "bullet_train"]
    items = [(names[label], content) for label, (_, content) in zip(LABELS, ITEMS, strict=True)]
    shard = forms.in_classes(items, "{c}_{i}.jpg")
    shard |= {name.replace(".jpg", ".cls"): b"%d" % label for name, label in zip(shard, LABELS, strict=True)}
    paths = [FORMS[form](Path(form), items) for form in ("flat", "folders")]
    for path in [*paths, forms.lone(Path(), "shard.tar", forms.tar_of(shard))]:
        assert contents(load_data(path)) == pairs(PIXELS, LABELS)


def test_zips_from_macos_and_windows_equal_their_folders():
    files = {"zèbre\\a.png": PNG, "Ärger\\a.png": PNG, "ça\\a.png": PNG}
    packed = forms.zip_of(files)
    Path("set.zip").write_bytes(
        packed.replace(b"\x14\x00\x00\x08\x00\x00", b"\x14\x00\x00\x00\x00\x00")
    )  # No UTF-8 flag
    assert load_data("set.zip").class_names == ["zèbre", "Ärger", "ça"]
    Path("set.zip").write_bytes(packed.replace(b"\x14\x00\x00\x08\x00\x00", b"\x14\x00\x00\x08\x09\x00"))  # Deflate64
    with pytest.raises(UserError, match="Unpack it first"):
        load_data("set.zip")


def test_a_class_on_a_disk_that_is_not_there_is_not_passed_over():
    write_classes("set")
    Path("set/cow").symlink_to("unmounted")
    with pytest.raises(UserError, match="cow is a link to nothing"):
        load_data("set")


def test_our_own_runs_are_no_class():
    write_classes("set", classes=("cat", "dog", "runs"))
    assert load_data("set", "set/runs/cache").class_names == ["cat", "dog"]


def test_links_in_a_tar_are_followed_while_they_stay_inside_it():
    write_files(Path("set"), {"a/1.png": PNG, "b/1.png": ITEMS[1][1]})
    Path("set/a/2.png").symlink_to("../b/1.png")
    Path("set/b/2.png").hardlink_to("set/a/1.png")
    assert load_data(shutil.make_archive("in", "tar", "set")).summary.digest == load_data("set").summary.digest
    Path("set/b/3.png").symlink_to("../../elsewhere.png")
    with pytest.raises(UserError, match=r"b/3\.png: a link to a file outside the tar"):
        load_data(shutil.make_archive("out", "tar", "set"))


def test_class_names_come_from_wherever_the_form_keeps_them():
    mapping = "n01 ant, emmet\r\nn00 zebra\r\n\r\n".encode("utf-8-sig")
    write_files(Path("kaggle"), forms.kaggle(ITEMS) | {"LOC_synset_mapping.txt": mapping})
    for path in ("kaggle", "kaggle/ILSVRC/Data/CLS-LOC/train"):
        assert load_data(path).class_names == ["zebra", "ant", "n02"]
    assert load_data(forms.parquet(Path("hub"), ITEMS, ["c, d", "b", "a"])).class_names == ["c", "b", "a"]


def test_downsampled_imagenet_keeps_its_own_order_without_the_map_and_says_so():
    mapped = load_data(forms.downsampled(Path("set"), ITEMS))
    assert (mapped.class_names, mapped.summary.resizing) == (["name_2", "name_1", "name_0"], "squashed")
    Path("set/map_clsloc.txt").unlink()
    found = load_data("set")
    assert found.summary.numbered
    assert contents(found) == pairs(PIXELS, 2 - np.array(LABELS))
    Path("map_clsloc.txt").write_text("n02 1 a\nn01 2 b\nn00 3 c\n")
    assert contents(load_data("set")) == pairs(PIXELS, LABELS)


@pytest.mark.parametrize("form", ["adm", "parquet"])
def test_a_lone_file_is_known_by_its_contents_and_not_its_name(form):
    FORMS[form](Path("set"), [ITEMS[0], *ITEMS] if form == "parquet" else ITEMS)
    shutil.move("set/set.npz" if form == "adm" else "set/data/train-00001-of-00002.parquet", "download.tar")
    assert contents(load_data("download.tar")) == pairs(PIXELS, LABELS)


@pytest.mark.parametrize("form", ["official tar", "gzipped tar", "edm zip", "adm"])
def test_an_archive_that_was_cut_anywhere_is_refused(form):
    path = FORMS[form](Path("set"), ITEMS)
    whole = path.read_bytes()
    for size in range(0, len(whole.rstrip(b"\0")) - 100, 512 if form == "official tar" else 200):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match="cut short"):
            load_data(path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["notes.txt"], "holds no images"),
        (["a.png", "b.png"], "all in one folder"),
        (["1_a.png", "2_a.png"], "all in one folder"),
        (["cat/a.png", "cat/b.png"], "each class in a folder of its own"),
        (["cat/a.png", "dog/a.png", "cover.png"], "such as cover.png"),
        (["train/a.png", "test/a.png"], "all in one folder"),
        (["pets/cat/a.png", "pets/dog/a.png", "wild/fox/a.png"], "either pets or its folders"),
        (["cat/a.png", "dog/a.png", "a.parquet"], "both parquet files and image files"),
        (["a.parquet"], r"cannot read .*set/a\.parquet"),
        (["a.tar", "b.tar"], r"cannot read .*set/a\.tar"),
        (["small/train.parquet", "large/train.parquet"], "each a set of its own"),
        (["validation.parquet", "test.parquet"], "different splits"),
        (["train-00000-of-00294.parquet", "train-00001-of-00294.parquet"], "2 of the 294 shards"),
        (["train2017/a.png", "val2017/a.png"], "all in one folder"),
        (["a.png", "a.cls"], "holds no whole number"),
        (["cifar-10-batches-py/data_batch_1"], "a pickle"),
        (["train_data_batch_1"], "pickles"),
        (["train-images-idx3-ubyte"], "is damaged"),
    ],
)
def test_a_layout_that_cannot_be_read_names_the_cause(files, cause):
    with pytest.raises(UserError, match=cause):
        load_data(write_files(Path("set"), dict.fromkeys(files, PNG)))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ([PIXELS[:, :2], LABELS], "no axis is the channels"),
        ([PIXELS[..., :3, :3] / 255, LABELS], "either end could be the channels"),
        ([forms.arrays(ITEMS)], "no arr_1"),
        ([forms.arrays(ITEMS), [-1] * 6], "negative"),
        ([forms.arrays(ITEMS), np.array(LABELS, object)], "allow_pickle=False"),
    ],
)
def test_an_npz_of_another_kind_names_the_cause(arrays, cause):
    np.savez("set.npz", *arrays)
    with pytest.raises(UserError, match=cause):
        load_data("set.npz")


def test_idx_equals_torchvisions_and_downloads_itself(server, monkeypatch):
    write_idx("plain", PIXELS[:, 0], LABELS)
    found = load_data("plain", channels=1)
    assert contents(found) == pairs(read_image_file("plain/train-images-idx3-ubyte").numpy(), LABELS)

    write_idx(server[0], PIXELS[:, 0], LABELS, gzip.compress, ".gz")
    serve(monkeypatch, server, "fashion_mnist")
    assert load_data(None, public="fashion_mnist", channels=1).summary.digest == found.summary.digest


def test_cifar_downloads_itself_and_leaves_out_the_test_batch(server, monkeypatch):
    pixels = textures(12, 32, seed=0).numpy()
    batches = {
        f"cifar-10-batches-bin/{name}.bin": b"".join(bytes([j % 10]) + pixels[j].tobytes() for j in (2 * i, 2 * i + 1))
        for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"])
    }
    (server[0] / "cifar-10-binary.tar.gz").write_bytes(forms.tar_of(batches, "w:gz"))
    serve(monkeypatch, server, "cifar10")
    found = load_data(None, public="cifar10", resolution=32)
    assert (contents(found), found.class_names[8]) == (pairs(pixels[:10], range(10)), "ship")


def test_digits_lose_nothing():
    found, digits = load_data(None, channels=1), load_digits()
    levels = np.round(found.images(np.arange(1797)) / 255 * 16)
    assert pairs(levels, found.labels) == pairs(digits.images, digits.target)


def test_idx_test_files_are_read_only_when_they_are_alone():
    write_idx("both", PIXELS[:, 1], LABELS)
    for path in list(Path("both").iterdir()):
        path.rename(path.with_name(path.name.replace("train", "t10k")))
    assert contents(load_data("both", channels=1)) == pairs(PIXELS[:, 1], LABELS)
    write_idx("both", PIXELS[:, 0], LABELS)
    assert contents(load_data("both", channels=1)) == pairs(PIXELS[:, 0], LABELS)
