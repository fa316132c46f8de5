"""Any of diffusers' guiders that needs only the conditional and the unconditional prediction."""

import inspect
from importlib.metadata import version
from typing import Any

from diffusers import guiders
from diffusers.guiders import BaseGuidance, guider_utils
from torch import OutOfMemoryError, Tensor

from cfg_guidance.diffusion.context import Context, Guided
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.errors import UserError

VERSION = f"1 with diffusers {version('diffusers')}"
SET_BY_W = {"guidance_scale", "guidance_scales", "adaptive_projected_guidance_scale", "use_original_formulation"}
TAKE_THREE_AXES = {"MagnitudeAwareGuidance"}  # Its norm of a whole image fails on four.
PREDICTIONS = {
    "velocity": lambda alpha, sigma: (-1 / alpha, (alpha + sigma) / alpha),
    "epsilon": lambda alpha, sigma: (0, 1),
    "x": lambda alpha, sigma: (1 / alpha, -sigma / alpha),
}
"""The a and b of a z + b ε."""

guider_utils.logger.setLevel("ERROR")  # It would say of each batch that guiders are experimental.


def diffusers_guider(context: Context, w: float, *, guider: str, prediction: str, **options: Any) -> Guided:
    """`prediction` is what the guider is shown in place of ε. `options` are its own."""
    if prediction not in PREDICTIONS:
        raise UserError(f"guidance.prediction={prediction} should be {', '.join(PREDICTIONS)}")
    made, steps = _made(guider, w, options), len(context.levels)

    def begin(step: int) -> None:
        made.set_state(step, steps, None)
        made.prepare_inputs({})

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        begin(int((context.levels < logsnr).sum()))
        a, b = PREDICTIONS[prediction](*alpha_sigma(logsnr))
        found = context.pair(z, logsnr) if made.num_conditions > 1 else [context.cond(z, logsnr)]
        shown = [(a * z + b * eps).flatten(2 if guider in TAKE_THREE_AXES else -1) for eps in found]
        try:
            mixed = made.forward(*shown).pred
        except OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:  # It checks few of its parameters when it is made.
            raise UserError(f"{guider} cannot guide this model with the parameters {options}: {error}") from None
        return (mixed.reshape(z.shape) - a * z) / b

    begin(0)  # Which starts its momentum, even if interval= leaves that step out.
    return guided


def usable_guiders() -> dict[str, Any]:
    """The others make further passes, through hooks in one of diffusers' own networks."""
    return {
        name: kind
        for name, kind in inspect.getmembers(guiders)
        if getattr(kind, "_input_predictions", None) == ["pred_cond", "pred_uncond"]
        and kind.prepare_models is BaseGuidance.prepare_models
    }


def _made(name: str, w: float, options: dict[str, Any]) -> Any:
    if name not in (usable := usable_guiders()):
        raise UserError(f"guidance.guider={name} should be one that needs only two predictions: {', '.join(usable)}")
    defaults = {key: each.default for key, each in inspect.signature(usable[name]).parameters.items()}
    scales: dict[str, Any] = {key: 1 + w for key in defaults if key in SET_BY_W and key.endswith("_scale")}
    own = {key: value for key, value in defaults.items() if key not in SET_BY_W}
    if "guidance_scales" in defaults:
        own["shares"] = [1, 0.5]  # Of w, for each band of frequencies, the finest first.
    for key in options.keys() - own.keys():
        advice = "w sets that" if key in SET_BY_W else f"It has {', '.join(own)}"
        raise UserError(f"guidance.{key} is not a parameter of {name}. {advice}")
    for key in (key for key, value in options.items() if isinstance(value, str) and isinstance(own[key], int | float)):
        raise UserError(f"guidance.{key}={options[key]} should be a number, or true or false, as its default is")
    # The guiders take whatever is not a float for a list.
    own |= {
        key: float(value) if isinstance(value, int) and isinstance(own[key], float | None) else value
        for key, value in options.items()
    }
    try:
        if "shares" in own:
            scales["guidance_scales"] = [1 + w * share for share in own.pop("shares")]
        return usable[name](**scales, **own)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} cannot take those parameters: {error}") from None
