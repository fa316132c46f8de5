"""`cfg export`"""

from cfg_guidance.errors import UserError
from cfg_guidance.models.diffusers_adm import OURS, write_diffusers
from cfg_guidance.runtime.console import say
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.outputs import check_out
from cfg_guidance.workflows.parts import models_of


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    if not (out := settings.out):
        raise UserError("add out=<the folder to write>")
    check_out(out, settings.keys)
    if out.exists() and not (out / OURS).exists() and (out.is_file() or any(out.glob("[!.]*"))):
        raise UserError(f"out={out} already holds something else. Name a new folder")
    model = models_of([settings])[0]
    write_diffusers(model, out)
    null = f"the null token is class {model.definition.classes}" if model.has_null else "it has no trained null token"
    say(f"Wrote {model.summary.name} to {out}; {null}")
