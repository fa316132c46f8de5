"""Tables in a terminal of 80 columns, and in a real LaTeX article of two."""

import itertools
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cells import all_tables, contents, write_cell

from cfg_guidance.reporting.latex import to_latex
from cfg_guidance.reporting.table import Table, Value
from cfg_guidance.reporting.terminal import print_claims, print_table

W = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 3, 4]
ARTICLE = r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}
\renewcommand{\resizebox}[3]{#3}% So that a table which would have to be shrunk is overfull.
\begin{document}See Table~\ref{tab:imagenet64-scores}.\input{table}\end{document}"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """The paper's Table 1, an ablation, and methods with long names."""
    random = np.random.default_rng(0)

    def write(line, values, scale, **more):
        for w in values:
            fid, score = 2 + 6 * abs(w - 0.1) + random.normal(0, 0.1), scale * (1 + w + random.normal(0, 0.02))
            write_cell(w, fid, score, line, noise=list(random.normal(0, 0.02 + w / 9, 4)), **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("fitting"))
        for p_uncond in (0.1, 0.2, 0.5):
            write(f"experiment=imagenet64 p_uncond={p_uncond}", W, 53)
        for rate, p_uncond, seed in itertools.product(["1e-3", "2e-3"], (0.1, 0.2, 0.5), range(3)):
            write(f"train.learning_rate={rate} p_uncond={p_uncond} train.seed={seed}", W[::3], 9)
        name = "[a] 100% long_name & more " + "x" * 60
        for line in ["", "guidance=classifier", "guidance=schedule sampler=ddim model=dit", "guidance=icg T=1024"]:
            write(line, [0.3, 4], 9, name=name, data={"source": "/".join(["folder"] * 20)})
        return [contents("imagenet64"), contents(), contents(name)]


def test_everything_fits_80_columns_and_no_number_is_cut(reports, capsys):
    for table in (table for report in reports for table in all_tables(report)):
        print_table(table)
        output = capsys.readouterr().out
        assert max(map(len, output.splitlines())) <= 80
        values = [value for section in table.sections for row in section for entry in row for value in entry]
        numbers = [f" {value.text}{value.after} " for value in values if re.fullmatch(r"[\d.]+", value.text)]
        assert numbers
        assert all(number in f" {' '.join(output.split())} " for number in numbers)


def test_a_folded_command_is_the_same_to_a_shell(reports, capsys):
    claim = replace(reports[1].claims[-1], verdict="undecided")
    print_claims([claim])
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 80
    pasted = 'cfg() { printf "%s\\n" cfg "$@"; }\n' + output.split("To settle it:")[1]
    words = subprocess.run(["sh", "-c", pasted], capture_output=True, text=True, check=True).stdout.split()
    assert words == shlex.split(claim.command.replace("&&", ""))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_goes_unedited_into_a_two_column_article(reports, tmp_path):
    rows = [[[Value(f"[row] {i}")], [Value(f"{i}.5", after=" ± 0.1")]] for i in range(3000)]
    long = Table("More floats than LaTeX has room for", ["Row", "FID"], [rows], ["A note. " * 30], "long")
    latex = "\n".join(map(to_latex, [*(table for report in reports for table in all_tables(report)), long]))
    Path(tmp_path, "table.tex").write_text(latex, encoding="utf-8")
    Path(tmp_path, "paper.tex").write_text(ARTICLE)
    made = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, cwd=tmp_path)
    log = made.stdout.decode(errors="replace")
    assert made.returncode == 0, log[-1000:]
    assert not re.findall(r"Overfull.*|Float too large.*", log)
    labels = re.findall(r"\\newlabel\{(.*?)\}", Path(tmp_path, "paper.aux").read_text())
    assert "tab:imagenet64-scores" in labels
    assert len(set(labels)) == latex.count(r"\caption")
    assert r"\begin{table*}" in latex
    assert r"\begin{table}" in latex
