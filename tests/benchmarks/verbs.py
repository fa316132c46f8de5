"""`make bench-verbs`: whole commands on small and large inputs, and a sweep's share of time outside its networks.

Takes cfg's own key=value settings, such as experiment=fashion_mnist. The models are trained for one step.
"""

import contextlib
import io
import sys
import tempfile
import time
from unittest.mock import patch

from data_speed import run

from cfg_guidance import cli
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.networks.unet import UNet
from cfg_guidance.settings.verbs import VERBS

WITHOUT_FIGURES = """
import sys
from cfg_guidance import cli
from cfg_guidance.reporting import report
from cfg_guidance.reporting.figures.gallery import Gallery
report.draw_gallery = lambda of: Gallery([[] for _ in of.panels], [], [], dict.fromkeys(of.studies, []))
report.print = lambda *_: None
report.print_table = report.print_claims = lambda _: None
cli.main(sys.argv[1:])
"""


def share_outside(arguments):
    inside = []

    def timed(owner, name):
        def wrapper(*args, original=getattr(owner, name)):  # noqa: B008
            started = time.perf_counter()
            result = original(*args)
            inside.append(time.perf_counter() - started)
            return result

        return patch.object(owner, name, wrapper)

    started = time.perf_counter()
    with timed(UNet, "forward"), timed(Extractor, "tally"), contextlib.redirect_stdout(io.StringIO()):
        cli.dispatch(arguments)
    seconds = time.perf_counter() - started
    return seconds, 1 - sum(inside) / seconds


def main(scratch):
    keys = ["experiment=digits", "device=cpu", *sys.argv[1:], f"runs_dir={scratch}", "train.steps=1"]

    def keys_of(verb):
        return [key for key in keys if VERBS[verb].takes(key.partition("=")[0])]

    def report(line):
        verb, *own = line.format(scratch).split()
        seconds = run("-m", "cfg_guidance", verb, *keys_of(verb), *own)[0]
        print(f"{seconds:6.1f} s  cfg {line.replace('{0}/', '')}", flush=True)

    report("train p_uncond=0.1,0.2,0.5")
    report("sweep p_uncond=0.1 w=1 T=2 num_samples=100")
    for count in (64, 20_000):
        report(f"sample T=2 w=0 num_samples={count} out={{0}}/{count}.npz")
        report(f"eval samples={{0}}/{count}.npz")
    print(
        "A sweep of {:.0f} s spent {:.1%} outside the U-Net and the extractor".format(
            *share_outside(["sweep", *keys_of("sweep")])
        )
    )
    report("table")
    print(f"{run('-c', WITHOUT_FIGURES, 'table', *keys_of('table'))[0]:6.1f} s  cfg table, without its figures")
    for line in ["search p_uncond=0.1", "export out={0}/exported"]:
        report(line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
