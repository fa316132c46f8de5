"""What each format version wrote must open whole. tests/formats holds a tiny runs folder for each, never edited."""

import shutil
from pathlib import Path

import pytest
from helpers import table_rows

from cfg_guidance.runtime.records import DataRecord

TRAINED_WITH = "data.resolution=2 model.channels=4 model.multipliers=[1] model.head_channels=4 train.batch_size=4"


@pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "formats").iterdir()), ids=lambda path: path.name)
def test_a_stored_runs_folder_goes_on(cfg, stored):
    shutil.copytree(stored, "runs")
    assert [DataRecord.read(path).class_names for path in Path("runs/cache/sources").iterdir()] == [["cat", "dog"]]
    assert cfg("sweep w=0,1").out.count("done before") == 2
    assert "cannot be judged" not in cfg("table").out
    before = table_rows()

    # The same weights, noise, classifier and reference must give the same numbers again.
    shutil.rmtree("runs/digits/p_uncond_0.1/cells")
    cfg("sweep w=0,1")
    cfg("table")
    for old, new in zip(before, table_rows(), strict=True):
        for key in ("fid", "fid_margin", "is"):
            assert float(new[key]) == pytest.approx(float(old[key]), rel=1e-3)
    assert "steps 4 to 5" in cfg(f"train {TRAINED_WITH} train.steps=5").out
