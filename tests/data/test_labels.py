"""The same classes in any layout or table give the same labels, or a refusal that names the cause."""

import csv
import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import forms
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from forms import write_files
from helpers import TINY, encode, load_data, pairs, read_data, recipe_for, settings_for, textures, write_classes
from hypothesis import given, settings
from hypothesis import strategies as st

from cfg_guidance.data.labels import classify
from cfg_guidance.data.prepare import Origin, prepare
from cfg_guidance.errors import UserError
from cfg_guidance.store.classes import Classes, pair_classes

pytestmark = pytest.mark.usefixtures("cfg")  # For its empty folder.
PIXELS, LABELS, NAMES = textures(6, 8, seed=0).numpy(), [1, 0, 2, 0, 1, 2], ["ant", "café", "sea, lion"]
FILES = list(map(encode, PIXELS))
RIGHT = pairs(PIXELS, LABELS)
ROWS = "".join(f'{i}.png,"{NAMES[c]}"\n' for i, c in enumerate(LABELS))


def laid_out(pattern, names=NAMES):
    return {pattern.format(i=i, n=c, c=names[c], odd=i % 2): FILES[i] for i, c in enumerate(LABELS)}


def folder_of(files):
    return write_files(
        Path("set"), {name: each.encode() if isinstance(each, str) else each for name, each in files.items()}
    )


@settings(max_examples=120)
@given(
    table=st.sampled_from(["metadata.csv", "labels.CSV", "train.tsv", "notes/my list.csv"]),
    place=st.sampled_from(["{i:04}.png", "images/{i:04}.png", "part_{odd}/{i:04}.png"]),
    cell=st.sampled_from(["{path}", "./{path}", "C:\\photos\\{name}", "{name}", "{i:04}", "{i}", "{i:04}.PNG"]),
    column=st.sampled_from(["label", "Class ", "categoryName"]),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from([[], [["TableProgress 2024"], []], [["Exported by", "me"], ["Rows", "6"]]]),
    options=st.sets(st.sampled_from(["mark", "quoted", "reversed", "row numbers", "more", "total", "spaces", "zip"])),
    order=st.permutations(range(6)),
)
def test_a_table_gives_its_labels_however_it_was_saved(
    table, place, cell, column, separator, ending, above, options, order
):
    files = laid_out(place)
    rows = [["file", column, "camera", "score"]]
    for i in order:
        path = list(files)[i]
        rows.append([cell.format(path=path, name=Path(path).name, i=i), NAMES[LABELS[i]], i % 2, f"{i},5"])
    rows = [row if "more" in options else row[:2] for row in rows]
    rows = (
        [[number - 1 if number else "", *row] for number, row in enumerate(rows)] if "row numbers" in options else rows
    )
    rows = [row[::-1] for row in rows] if "reversed" in options else rows
    rows = [[f" {each} " for each in row] for row in rows] if "spaces" in options else rows
    quoting = csv.QUOTE_ALL if "quoted" in options else csv.QUOTE_MINIMAL
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([*above, *rows, [], *([["Total", "6"]] if "total" in options else [])])
    files[table] = text.getvalue().encode("utf-8-sig" if "mark" in options else "utf-8")
    folder = Path(tempfile.mkdtemp(dir="."))
    path = forms.lone(folder, "set.zip", forms.zip_of(files)) if "zip" in options else write_files(folder, files)
    assert read_data(path) == (RIGHT, NAMES)


def each_row(line):
    return "".join(line.format(i=i, n=c, c=json.dumps(NAMES[c]), odd=i % 2) + "\n" for i, c in enumerate(LABELS))


FLAT, STRAY = laid_out("{i}.png"), FILES[0]
LAYOUTS = {
    "jsonl": FLAT | {"metadata.jsonl": each_row('{{"file_name": "{i}.png", "label": {c}, "boxes": [[1, 2]]}}')},
    "json": FLAT | {"labels.json": json.dumps(dict(zip(FLAT, LABELS, strict=True)))},
    "no header": FLAT | {"train.txt": each_row("{i}.png {n}")},
    "any name": FLAT | {"data.csv": "id,dx,width\n" + each_row("{i},{n}.0,{odd}")},
    "one-hot": FLAT | {"_classes.csv": "filename, a, b, c\n" + "".join(f"{i}.png, {c == 0:d}, {c == 1:d}, {c == 2:d}\n" for i, c in enumerate(LABELS))},
    "number and name": FLAT | {"labels.csv": "file,class_id,class_name\n" + each_row("{i}.png,{n},x{n}")},
    "split column": FLAT | {"9.png": STRAY, "labels.csv": "f,label,split\n9.png,7,test\n" + each_row("{i}.png,{n},train")},
    "split tables": FLAT | {"9.png": STRAY, "test.csv": "f\n9.png\n", "train.csv": "f,label\n" + ROWS},
    "kaggle": laid_out("train/{i}.png") | {"test/1.png": STRAY, "sample_submission.csv": "id,label\n1,7\n", "train.csv": "id,label\n" + each_row("{i},{n}")},
    "same names in each split": laid_out("train/{i}.png") | {"test/1.png": STRAY, "labels.csv": "f,label\ntest/1.png,7\n" + each_row("train/{i}.png,{n}")},
    "table beats names": laid_out("camera{odd}_{i}.png") | {"metadata.csv": "f,label\n" + each_row("camera{odd}_{i}.png,{n}")},
    "captions beside folders": laid_out("{c}/{i}.png") | {"metadata.csv": "file_name,text\n" + each_row("{i}.png,a {odd}")},
    "table like the folders": laid_out("{c}/{i}.png") | {"birds.csv": "f,labels\n" + each_row("{i}.png,{n}")},
    "other table": laid_out("{c}/{i}.png") | {"results.csv": b"a,b\n1,\xe9\n"},
    "class at the end": laid_out("seed_{i}_class_{n}.png"),
    "dots": laid_out("{c}.{i}.png"),
    "named like splits": laid_out("{c}/{i}.png", ["bullet_train", "test_tube", "train_station"]),
    "prefixed splits": laid_out("seg_train/seg_train/{c}/{i}.png") | {"seg_test/seg_test/a/1.png": STRAY, "seg_pred/seg_pred/1.png": STRAY},
    "splits and more": laid_out("TrainingSet/{c}/{i}.png") | {"TestSet/a/1.png": STRAY, "single/1.png": STRAY},
    "splits in classes": laid_out("{c}/train/{i}.png") | laid_out("{c}/test/{i}.png"),
    "a zip a class": {f"{c}.zip": forms.zip_of({name: each for name, each in laid_out("{c}/{i}.png").items() if c in name}) for c in NAMES},
    "lists of splits": FLAT | {"9.png": STRAY, "test.txt": "9.png", "train.txt": each_row("{i}.png"), "labels.csv": "f,label\n9.png,x\n" + ROWS},
    "folders and lists": laid_out("{c}/{i}.png") | {"ant/9.png": STRAY, "meta/test.txt": "ant/9", "meta/train.txt": each_row("{i}")},
    "dogs and cats": laid_out("train/{c}.{i}.png") | {"test1/1.png": STRAY},
    "a table in each split": laid_out("train/{i}.png") | {"train/metadata.csv": "f,label\n" + ROWS, "test/1.png": STRAY, "test/metadata.csv": "f,label\n1.png,x\n"},
    "masks": laid_out("{c}/images/{i}.png") | laid_out("{c}/masks/{i}.png"),
    "a table of the classes": laid_out("{n}/{i}.png") | {"labels.csv": "ClassId,Name\n10,stop\n", "metadata.xlsx": b""},
    "a digit in the header": FLAT | {"labels.csv": "md5hash,scale,dx_class\n" + each_row("{i},{odd},{n}")},
    "spaces in labels": FLAT | {"train.txt": "".join(f"{i} {['A300', 'Cessna 172', 'Cessna 208'][c]}\n" for i, c in enumerate(LABELS))},
    "its own zip": laid_out("{c}/{i}.png") | {"download.zip": forms.zip_of(laid_out("{c}/{i}.png"))},
    "numbers": laid_out("{c}/{i}.png", ["2", "9", "10"]),
    "backslashes": laid_out("a/{i}.png") | {"dataset.json": json.dumps({"labels": [[f"a\\{i}.png", c] for i, c in enumerate(LABELS)]})},
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_labels(layout):
    assert read_data(folder_of(LAYOUTS[layout]))[0] == RIGHT


def listed(*last):
    return FLAT | {"dataset.json": json.dumps({"labels": [*zip(list(FLAT)[:5], LABELS, strict=False), *last]})}


@pytest.mark.parametrize(
    ("files", "cause", "key"),
    [
        (FLAT | {"labels.csv": "f,species,site\n" + each_row("{i}.png,{n},{odd}")}, "could be species or site", "species"),
        (laid_out("x{odd}/{i}.png") | {"labels.csv": "f,label\n" + ROWS}, "its folders give other classes", "label"),
        (laid_out("{c}/{i}.png") | {"a.csv": "f,class\n" + each_row("{i}.png,{odd}")}, "data.label=folders", "folders"),
        (laid_out("{c}/kind{odd}/{i}.png", ["bus", "car", "train"]), "could be the classes", "folders"),
        (laid_out("p{odd}/{i}.png") | {"labels.csv": "f,dx\n" + ROWS}, "its folders give other classes", "dx"),
        (laid_out("{c}_{i}.png") | {"info.csv": "f,by\n" + "".join(f"{name},{i % 2}\n".replace(name, f'"{name}"') for i, name in enumerate(laid_out("{c}_{i}.png")))}, "its file names give other", "file_names"),
        (laid_out("{c}/{i}.png") | laid_out("copy/{c}/{i}.png"), "holds the class folders once more", None),
        (laid_out("fold{odd}/train/{c}/{i}.png"), "either fold0 or its folders, such as fold0/train/café", None),
        (laid_out("camera{n}_{i}.png"), "If camera0 really is a class", "file_names"),
        (laid_out("seed_{odd}_x_{i}.png"), "does not look like a class", None),
        (laid_out("{c}_{i}.png", ["train", "test", "val"]), "does not look like a class", None),
        ({"val/1.png": STRAY, "test/1.png": STRAY}, "different splits", None),
        (FLAT | {"labels.csv": "f,label\n" + ROWS.replace("4.png", "44.png")}, r"4\.png has no label", None),
        (FLAT | {"labels.csv": "f,label\n" + ROWS.replace('3.png,"ant"', "3.png,#N/A")}, r"3\.png has no label", None),
        (FLAT | {"labels.csv": "f,label\n1.png,bee\n" + ROWS}, r"gives 1\.png more than one label", None),
        (FLAT | {"labels.csv": "f,label\n" + ROWS.replace("ant", "Ant", 1)}, "both Ant and ant", None),
        (FLAT | {"labels.csv": "f,label\n" + ROWS.replace("ant", "ant.", 1)}, r"both ant\. and ant", None),
        (FLAT | {"labels.csv": "f,label\n" + each_row("{i}.png,{n}").replace(",2", ",about 2", 1)}, "about 2 among its numbers", None),
        (FLAT | {"metadata.jsonl": '{"f": "1.png"}\r# A note'}, "line 2 is not JSON", None),
        (FLAT | {"labels.csv": "f,label\n" + each_row("{i}.png,{n}.5")}, "neither a whole number nor a name", None),
        (FLAT | {"labels.csv": ("f,label\n" + ROWS).encode("cp1252")}, "Save it as CSV UTF-8", None),
        (FLAT | {"labels.csv": ("f,label\n" + ROWS).encode("utf-16")}, "Save it as CSV UTF-8", None),
        (laid_out("{c}_{i}.png") | {"labels.xlsx": b"PK"}, "is a workbook", None),
        (laid_out("{c}_{i}.png") | {"labels.csv": "f,label\n" + ROWS}, "names none of the images", None),
        (listed(["5.png", 2], ["5.png", 1]), r"lists 5\.png more than once", None),
        (listed(["5.png", 2.7]), r"5\.png has the label 2\.7", None),
    ],
)  # fmt: skip
def test_what_is_unclear_is_refused_by_name_and_can_still_be_scored(files, cause, key):
    with pytest.raises(UserError, match=cause):
        read_data(folder_of(files))
    if key:
        assert read_data("set", label=key)[0] == RIGHT
    if cause != "different splits":
        data = settings_for("data.path=set experiment=digits").data
        assert prepare(data, Path("cache"), need_labels=False).summary.images == sum(
            name.endswith(".png") for name in files
        )


def test_a_parquet_files_only_class_column_is_taken_and_of_several_the_one_named():
    def write(**columns):
        images = [{"bytes": content, "path": None} for content in FILES]
        pyarrow.parquet.write_table(pyarrow.table({"img": images, "id": range(6), **columns}), "set.parquet")
        return "set.parquet"

    assert read_data(write(species=[NAMES[c] for c in LABELS])) == (RIGHT, NAMES)
    with pytest.raises(UserError, match=r"coarse_label or fine_label\. Choose with data\.label"):
        read_data(write(coarse_label=[c // 2 for c in LABELS], fine_label=LABELS))
    assert read_data("set.parquet", label="fine_label")[0] == RIGHT
    with pytest.raises(UserError, match=r"data\.label=fine is not in"):
        read_data("set.parquet", label="fine")
    found, _ = read_data(write(label=LABELS, split=["train"] * 5 + ["test"]))
    assert found == pairs(PIXELS[:5], LABELS[:5])
    assert read_data(write(male=[1, -1] * 3))[1] == ["no", "yes"]


def test_a_metadata_parquet_labels_the_files_beside_it():
    pyarrow.parquet.write_table(
        pyarrow.table({"file_name": list(FLAT), "label": LABELS}), folder_of(FLAT) / "metadata.parquet"
    )
    assert read_data("set")[0] == RIGHT


def test_validation_sets_take_their_labels_from_the_tables_that_come_with_them():
    solution = "ImageId,PredictionString\n" + each_row("v_{i},n0000000{n} 1 {i} 7 7 ")
    folder_of(laid_out("ILSVRC/Data/CLS-LOC/val/v_{i}.JPEG") | {"LOC_val_solution.csv": solution})
    folder_of(
        laid_out("tiny/val/images/{i}.JPEG") | {"tiny/val/val_annotations.txt": each_row("{i}.JPEG\tn0{n}\t{odd}\t9")}
    )
    assert read_data("set/ILSVRC/Data/CLS-LOC/val")[0] == read_data("set/tiny/val")[0] == RIGHT


def test_a_table_beside_the_folder_counts_and_its_change_is_noticed():
    folder_of(laid_out("train/{i}.png") | {"train.csv": "f,label\n" + ROWS})
    assert load_data("set/train").class_names == NAMES
    Path("set/train.csv").write_text("f,label\n" + ROWS.replace("ant", "bee"), "utf-8")
    assert load_data("set/train").class_names == ["bee", *NAMES[1:]]


def test_the_account_names_what_was_found_and_all_that_was_left_out(capsys):
    folder_of(
        LAYOUTS["prefixed splits"] | {"seg_train/seg_train/ant/9.png": STRAY, "seg_train/seg_train/ant/a.dcm": b""}
    )
    Path("set/seg_train/seg_train/beetle").mkdir()
    Path("set/LOC_synset_mapping.txt").write_text("n01 ant")  # Which is ours to read, and so not left out.
    for _ in ("decoded", "cached"):
        load_data("set")
        assert capsys.readouterr().out.splitlines()[:2] == [
            "Found in set: image files, the split seg_train, 7 images in 3 classes of 2 (café) to 3 (ant), from the folders.",
            "Left out: seg_pred/ (1 image), seg_test/ (1 image), seg_train/seg_train/beetle/ (empty), "
            "seg_train/seg_train/ant/a.dcm.",
        ]


def test_any_runs_folder_among_the_images_is_no_class_packed_or_not():
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", folder_of(laid_out("{c}/{i}.png")) / "results")
    Path("set/results/samples.png").write_bytes(STRAY)
    assert read_data("set") == read_data(shutil.make_archive("packed", "zip", "set")) == (RIGHT, NAMES)


def test_downsampled_imagenet_is_read_from_its_two_zips_and_never_from_one():
    batches = sorted(
        forms.downsampled(Path("set"), [(f"n0{c}", FILES[i]) for i, c in enumerate(LABELS)]).glob("train*")
    )
    for number, part in enumerate([batches[:1] + batches[2:6], batches[1:2] + batches[6:]], 1):
        write_files(
            Path("set/zips"), {f"part{number}.zip": forms.zip_of({f"a/{p.name}": p.read_bytes() for p in part})}
        )
    assert read_data("set/zips")[0] == RIGHT
    with pytest.raises(UserError, match="batches 6, 7, 8, 9, 10"):
        read_data("set/zips/part1.zip")


def test_only_a_choice_shrinks_or_greys_anyones_images():
    def prepared(line):
        given = settings_for(line)
        return Origin(given.data, Path("cache"), unchosen=given.data_choice.unchosen).prepared().summary

    write_classes("photos", side=16)
    assert prepared("data.path=photos experiment=digits").channels == 1
    assert prepared("data.path=photos data.resolution=8 data.channels=1").resolution == 8
    shapes = [prepared(f"data.path=photos {line}").image_shape for line in ("", "data.resolution=8", "data.channels=1")]
    assert shapes == [(3, 16, 16), (3, 8, 8), (1, 16, 16)]
    write_classes("mostly_small", each=150, side=4)
    Path("photos/cat/0000.png").replace("mostly_small/cat/0001.png")  # One that a first look passes over.
    with pytest.raises(UserError, match=r"16 x 16.*experiment=.*data\.resolution="):
        prepared("data.path=mostly_small data.channels=3")
    write_files(Path("grey"), {f"{c}/{i}.png": encode(PIXELS[i, [0, 0, 0]]) for i, c in enumerate(LABELS)})
    assert prepared("data.path=grey").images == 6


def test_a_numbered_class_is_its_number_in_samples_and_a_run_remembers_how_its_data_is_read(cfg):
    deep = PIXELS.astype(np.uint16) * 16
    np.savez("set.npz", images=deep, fine=np.array([2, 9, 10])[LABELS], coarse=np.arange(6) % 2)
    line = f"train {TINY} experiment=digits train.steps=1"
    cfg(f"{line} data.path=set.npz data.label=fine data.range=[0,4080]")
    cfg("sample classes=2,10 num_samples=2 T=2 out=x.npz")
    assert np.load("x.npz")["arr_1"].tolist() == [2, 10]
    assert "Use 2 to 10" in cfg("sample classes=0", fails=True).err
    shutil.rmtree("runs/cache")
    assert "already trained" in cfg(f"{line} p_uncond=0.1,0.2").out
    assert "other images or labels" in cfg(f"{line} data.label=coarse", fails=True).err


def test_nesting_past_any_real_use_is_refused():
    content = forms.tar_of(laid_out("{c}/{i}.png"))
    for _ in range(400):
        content = forms.tar_of({"inner.tar": content}).rstrip(b"\0") + bytes(4 * tarfile.BLOCKSIZE)
    deep = {"a/" * 200 + "1.png": STRAY}
    for path in (
        forms.lone(Path(), "deep.tar", content),
        forms.lone(Path(), "deep.zip", forms.zip_of(deep)),
        write_files(Path("deep"), deep),
    ):
        with pytest.raises(UserError, match=rf"{path.name}\S* has .*nested more than"):
            read_data(path)


def test_numbering_and_pairing_compare_each_class_with_few_others():
    class Counted(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Counted.comparisons += 1
            return str(self) == str(other)

    names = [Counted(f"class {number}") for number in range(2000)]
    assert len(classify(names, "a test").names) == 2000
    assert pair_classes(Classes(2000, names[::-1]), Classes(2000, names), "")[0] == 1999
    assert Counted.comparisons < 20 * 2000


def classes(names, **facts):
    return Classes(len(names), list(map(str, names)), DATA.model_copy(update=facts))


DATA = recipe_for().data
IDS = [f"n{number:08}" for number in range(1000)]
WORDS = [f"word {number * 7 % 999}" for number in range(1000)]  # In the order of their ids, and two of one name.


@pytest.mark.parametrize(
    ("given", "known", "places"),
    [
        ((["b", "x"], {}), (["a", "b"], {}), [1, None]),
        ((["02", "10"], {}), (["10", "2"], {}), [1, 0]),
        ((["one", "zero"], {}), ([0, 1], {}), [None, None]),
        (([0, 1], {}), (["coat", "shirt"], {"numbered": True}), [0, 1]),
        ((["cat", "dog"], {}), 2, [0, 1]),
        ((["0", "10", "2"], {}), 3, [0, 1, 2]),
        ((sorted(map(str, range(1000))), {}), 1000, sorted(range(1000), key=str)),
        ((IDS, {}), 1000, range(1000)),
        ((IDS, {}), (WORDS, {}), range(1000)),
        ((WORDS, {}), (WORDS, {}), range(1000)),
        ((range(1000), {}), (WORDS, {}), range(1000)),
        ((sorted(WORDS), {}), 1000, [None] * 1000),
        ((range(1, 1001), {"squashed": True}), (range(1, 1001), {"squashed": True}), range(1000)),
        ((range(1, 1001), {"squashed": True}), 1000, "refused"),
        ((range(1, 1001), {}), (range(1000), {}), "refused"),
        (([1, 2], {"squashed": True}), (IDS[:2], {}), "refused"),
    ],
)
def test_classes_pair_by_name_or_by_a_known_order_and_never_by_chance(given, known, places):
    given = classes(given[0], **given[1])
    known = Classes(known, None) if isinstance(known, int) else classes(known[0], **known[1])
    if places == "refused":
        with pytest.raises(UserError, match=r"map_clsloc\.txt"):
            pair_classes(given, known, "the weights")
    else:
        assert pair_classes(given, known, "the weights") == list(places)
