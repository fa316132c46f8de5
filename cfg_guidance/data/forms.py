"""Recognises the form that a path holds, by its contents."""

from cfg_guidance.data.readers import arrays, cifar, downsampled, edm, idx, image_files, parquet, webdataset
from cfg_guidance.data.source import Source
from cfg_guidance.data.tree import ARCHIVE, Tree, is_image
from cfg_guidance.errors import UserError

READERS = {
    "IDX files": idx,
    "CIFAR-10 batches": cifar,
    "downsampled ImageNet batches": downsampled,
    "NumPy arrays": arrays,
    "parquet files": parquet,
    "a dataset.json": edm,
    "WebDataset shards": webdataset,
}
LABEL_IMAGE_FILES = (edm, webdataset)
WITH_A_CHOICE_OF_LABELS = (arrays, parquet, image_files)
MOST_ILLUSTRATIONS = 10


def read_source(tree: Tree, label: str | None) -> Source:
    """`label` is data.label. Call it, and read the pictures, inside `damage_reported`."""
    found = {form: reader for form, reader in READERS.items() if reader.holds(tree)}
    images = [name for name in tree.names if is_image(name)]
    # A few pictures in one folder, beside a packed set, illustrate its README.
    is_a_set = len(images) > MOST_ILLUSTRATIONS or len({name.rpartition("/")[0] for name in images}) > 1
    if images and (is_a_set or not found) and not any(reader in LABEL_IMAGE_FILES for reader in found.values()):
        found["image files"] = image_files
    if len(found) > 1:
        raise UserError(f"{tree.path} holds both {' and '.join(found)}. Give the path of the one that you mean")
    if not found:
        source = arrays.read_lone_images(tree, label)
    else:
        reader = found.popitem()[1]
        source = reader.read(tree, label) if reader in WITH_A_CHOICE_OF_LABELS else reader.read(tree)
    if source is None:
        packed = "".join(f". Unpack {name} first" for name in list(filter(ARCHIVE.fullmatch, tree.names))[:1])
        forms = ", ".join(["image files", *READERS])
        raise UserError(f"{tree.path} holds no images in a form that cfg reads. The forms are {forms}{packed}")
    if source.size == 0:
        raise UserError(f"{tree.path} holds no images")
    return source
