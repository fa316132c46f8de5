"""The tutorials run as they are written, and the manual's links lead somewhere.

In a tutorial, a code block whose first line is a comment like `# mine/ramp.py` is a file that the reader saves, and
an `sh` block is typed into a shell. Under a heading that says "full size", commands are checked but do no work.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from helpers import ROOT, all_settings, table_rows
from huggingface_hub import snapshot_download
from markdown_it import MarkdownIt
from PIL import Image
from sklearn.datasets import load_sample_image

TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
FILE_COMMENT = re.compile(r"# ([\w./-]+\.\w+)\n")


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


class Block(NamedTuple):
    language: str
    text: str
    is_full_size: bool

    @property
    def file(self):
        comment = FILE_COMMENT.match(self.text)
        return Path(comment[1]) if comment else None


def blocks_of(page):
    tokens, headings = parsed(page), {}
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            headings = {tag: text for tag, text in headings.items() if tag < token.tag}
            headings[token.tag] = tokens[place + 1].content
        elif token.type == "fence":
            yield Block(token.info, token.content, any("full size" in text.lower() for text in headings.values()))


def save(block):
    block.file.parent.mkdir(parents=True, exist_ok=True)
    block.file.write_text(block.text, encoding="utf-8")


def save_photographs(folder, scene, count, shrink=1):
    """Parts of one of the two photographs that come with scikit-learn, in several sizes."""
    whole, random = load_sample_image(f"{scene}.jpg"), np.random.default_rng(0)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        height, width = random.integers(120, 240, size=2)
        top, left = random.integers(whole.shape[0] - height), random.integers(whole.shape[1] - width)
        part = Image.fromarray(whole[top : top + height, left : left + width])
        part.reduce(shrink).save(f"{folder}/IMG_{number:04}.jpg")


def photographs_in_class_folders():
    """Thumbnails, since the length of the whole command follows from the images' size."""
    for scene in ("china", "flower"):
        save_photographs(f"photos/{scene}", scene, 20, shrink=36)


def loose_photographs_and_the_hub():
    try:
        snapshot_download("google/ddpm-cifar10-32", allow_patterns="config.json")
    except OSError:
        pytest.skip("the Hugging Face hub is out of reach")
    save_photographs("photos", "china", 24)
    for path in Path("photos").iterdir():  # A set of one square size is resized only on request.
        Image.open(path).resize((64, 64)).save(path)


WHAT_THE_READER_HAS = {"own-data": photographs_in_class_folders, "public-model": loose_photographs_and_the_hub}


def named(page):
    return page.relative_to(ROOT).as_posix()


def type_into_bash(commands):
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        # The scoring classifier trains on every core, and threads that spin are very slow beside other tests.
        "OMP_WAIT_POLICY": "passive",
    }
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", commands], env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, f"{commands}\n{done.stdout}\n{done.stderr}"
    print(f"$ {commands}{done.stdout}")
    return done.stdout


@pytest.mark.parametrize("page", TUTORIALS, ids=named)
def test_a_tutorial_runs_as_it_is_written_and_gives_a_table(cfg, page):
    if provide := WHAT_THE_READER_HAS.get(page.stem):
        provide()
    said = ""
    for block in blocks_of(page):
        if block.file:
            save(block)
        elif block.language == "sh" and not block.is_full_size:
            said += type_into_bash(block.text)

    assert "FID (↓)" in said
    tables = list(Path("runs").glob("*/table.csv"))
    assert tables
    for table in tables:
        scores = [float(row["fid"]) for row in table_rows(table.parent.name)]
        assert scores
        assert all(0 < score < np.inf for score in scores)
        assert table.with_name("report.html").is_file()


def full_size_commands(page):
    scripts = [block.text for block in blocks_of(page) if block.is_full_size and block.language == "sh"]
    lines = "".join(scripts).replace("\\\n", " ").splitlines()
    return [words[1:] for line in lines if (words := shlex.split(line, comments=True))[:1] == ["cfg"]]


@pytest.mark.parametrize("page", list(filter(full_size_commands, TUTORIALS)), ids=named)
def test_the_full_size_commands_have_valid_keys(cfg, page):
    photographs_in_class_folders()
    for block in blocks_of(page):
        if block.file:
            save(block)
    for verb, *keys in full_size_commands(page):
        assert all_settings(keys, verb)  # What `--cfg job` prints, but for every value of a list.


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens, anchors = parsed(page), set()
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[place + 1].children)
            anchor = first = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{first}-{repeats}"
            anchors.add(anchor)
    return anchors


def links_of(page):
    for token in parsed(page):
        for part in [token, *(token.children or [])]:
            if part.type in ("link_open", "image"):
                yield part.attrs.get("href") or part.attrs["src"]
            elif part.type in ("html_block", "html_inline"):
                yield from re.findall(r'(?:src|href)="([^"]+)"', part.content)


def broken_links(page):
    broken = []
    for link in links_of(page):
        address = urlsplit(link)
        if address.scheme:
            continue
        target = page.parent / unquote(address.path) if address.path else page
        if not target.exists() or (address.fragment and unquote(address.fragment) not in anchors_of(target)):
            broken.append(link)
    return broken


def test_a_link_to_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `cfg plan`, twice\n# `cfg plan`, twice\n```sh\n# A comment\n```\n"
        '[a](#cfg-plan-twice) [b](page.md#cfg-plan-twice-1) [c](#a-comment) [d](gone.md) <img src="gone.png">\n'
    )
    assert broken_links(page) == ["#a-comment", "gone.md", "gone.png"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=named)
def test_every_link_leads_to_a_file_and_its_heading(page):
    assert broken_links(page) == []
