"""A diffusers scheduler's config: what its network predicts, on what noise, and how it is sampled."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.diffusion.discrete import STEPS, TimeInput, betas, logsnrs_of, step_at, step_spacing
from cfg_guidance.diffusion.spacing import LOWEST_UNCLIPPED, FlowSpacing, PowerSpacing, Spacing, StepSpacing
from cfg_guidance.errors import UserError
from cfg_guidance.models.diffusers_folder import read_json
from cfg_guidance.networks.architecture import DiscreteSchedule
from cfg_guidance.runtime.spelling import spell

SCHEDULER = "scheduler_config.json"
# These differ only in how they sample from DDPM's forward process.
SAME_PROCESS = {
    f"{name}Scheduler"
    for name in [
        "DDPM", "DDPMParallel", "DDIM", "DDIMParallel", "PNDM", "DEISMultistep", "DPMSolverMultistep",
        "DPMSolverSinglestep", "UniPCMultistep", "SASolver", "EulerDiscrete", "EulerAncestralDiscrete", "HeunDiscrete",
        "KDPM2Discrete", "KDPM2AncestralDiscrete", "LMSDiscrete", "RePaint",
    ]
}  # fmt: skip
FLOWS = {"FlowMatchEulerDiscreteScheduler", "FlowMatchHeunDiscreteScheduler"}
EDMS, VE = {"EDMEulerScheduler", "EDMDPMSolverMultistepScheduler"}, "ScoreSdeVeScheduler"
REQUIRED = {"predict_epsilon": True, "timestep_type": "discrete", "use_flow_sigmas": False}
AS_IN_ADM = {"num_train_timesteps": STEPS, "prediction_type": "epsilon", "rescale_betas_zero_snr": False}
BETAS = ("trained_betas", "beta_schedule", "beta_start", "beta_end")
READ = {*AS_IN_ADM, *BETAS, "invert_sigmas", "rho", "shift", "sigma_data", "sigma_schedule"}
OF_SAMPLING_ALONE = {
    "algorithm_type", "base_image_seq_len", "base_shift", "clip_sample", "clip_sample_range", "correct_steps",
    "corrector_order", "disable_corrector", "dynamic_thresholding_ratio", "eta", "euler_at_final", "final_sigmas_type",
    "flow_shift", "interpolation_type", "lambda_min_clipped", "lower_order_final", "max_image_seq_len", "max_shift",
    "predict_x0", "predictor_order", "sample_max_value", "sampling_eps", "set_alpha_to_one", "shift_terminal",
    "sigma_max", "sigma_min", "skip_prk_steps", "snr", "solver_order", "solver_p", "solver_type", "steps_offset",
    "stochastic_sampling", "tau_func", "tensor_format", "thresholding", "time_shift_type", "timestep_spacing",
    "use_beta_sigmas", "use_dynamic_shifting", "use_exponential_sigmas", "use_karras_sigmas", "use_lu_lambdas",
    "variance_type",
}  # fmt: skip
OBJECTIVES = {"epsilon": "epsilon", "v_prediction": "v", "sample": "x"}
USUAL_T, MOST_STEPS = 50, 100_000
"""The first is what diffusers' deterministic pipelines take."""


@dataclass(frozen=True)
class Steps:
    logsnrs: tuple[float, ...]

    def __call__(self, logsnr: Tensor) -> Tensor:
        return step_at(logsnr, -logsnr.new_tensor(self.logsnrs))


@dataclass(frozen=True)
class FlowTime:
    scale: float

    def __call__(self, logsnr: Tensor) -> Tensor:
        """The share of noise, or with a negative scale that of the image."""
        return abs(self.scale) * torch.sigmoid(-logsnr / 2 if self.scale > 0 else logsnr / 2)


@dataclass(frozen=True)
class Deviation:
    logarithmic: bool

    def __call__(self, logsnr: Tensor) -> Tensor:
        """s = σ/α, or EDM's ¼ log s."""
        return -logsnr / 8 if self.logarithmic else torch.exp(-logsnr / 2)


@dataclass(frozen=True)
class Scheduler:
    schedule: TimeInput
    objective: tuple[str, dict[str, Any]]
    spacing: Spacing
    sampling: Keys = field(default_factory=lambda: {"sampler": "ddim", "T": USUAL_T})
    """The nearest of our samplers. Euler's method is DDIM."""
    clips: bool = False
    unit_range: bool = False
    variance_type: str | None = None
    unlike_adm: str | None = None
    """The keys by which it is not one of ADM's."""

    @property
    def has_learned_range(self) -> bool:
        """Whether further outputs are ADM's kind of variance."""
        return self.variance_type != "learned"

    def sampler(self, learned_variance: bool) -> Keys:
        is_learned = learned_variance and self.variance_type == "learned_range"
        return self.sampling | ({"sampler": "learned_variance"} if is_learned else {})


def scheduler_config(schedule: str, prediction_type: str) -> dict[str, object]:
    config = {"_class_name": "DDPMScheduler", "num_train_timesteps": STEPS, "prediction_type": prediction_type}
    return config | {"trained_betas": betas(schedule).tolist()}


def read_scheduler(folder: Path) -> Scheduler:
    """`folder` is the network's."""
    # diffusers' training scripts keep checkpoint-500/unet inside the pipeline's folder.
    pipeline = folder.parent.parent if folder.parent.name.startswith("checkpoint-") else folder.parent
    places = [folder, folder.parent / "scheduler", pipeline / "scheduler"]
    if not (path := next(filter(Path.is_file, (place / SCHEDULER for place in places)), None)):
        raise UserError(
            f"{folder} does not say what noise it was trained on. Save its scheduler in the same folder, with the "
            "scheduler's save_pretrained"
        )
    config = read_json(path)
    name = str(config.get("_class_name"))
    for key, value in ({"_class_name": name} | config).items():
        if key == "_class_name":
            is_understood = name in {*SAME_PROCESS, *FLOWS, *EDMS, VE}
        elif key == "prediction_type":
            is_understood = str(value) in OBJECTIVES and (name in SAME_PROCESS or value != "sample")
        else:
            is_known = key in READ | OF_SAMPLING_ALONE or key.startswith("_") or value is None
            is_understood = value == REQUIRED[key] if key in REQUIRED else is_known
        if not is_understood:
            raise UserError(f"{path} has {key}={spell(value)[:60]}, which cfg does not implement")
    try:
        found = _of_steps(name, config) if name in SAME_PROCESS else _continuous(name, _built(name, config).config)
        if not ((levels := found.spacing.levels(USUAL_T)).isfinite().all() and (levels.diff() > 0).all()):
            raise ValueError("its noise does not rise steadily")
    except (ArithmeticError, LookupError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{path} describes no schedule: {error}") from None
    return found


def _built(name: str, config: dict[str, Any]) -> Any:
    import diffusers

    if not 1 < config.get("num_train_timesteps", STEPS) <= MOST_STEPS:
        raise ValueError(f"num_train_timesteps should be from 2 to {MOST_STEPS:,}")
    diffusers.utils.logging.set_verbosity_error()
    return getattr(diffusers, name).from_config(config)


def _continuous(name: str, config: dict[str, Any]) -> Scheduler:
    unlike = f"_class_name={name}"
    if name in FLOWS:
        inverted, steps = bool(config.get("invert_sigmas")), config["num_train_timesteps"]
        objective = "flow_matching", {"negated": inverted}
        flow = FlowSpacing(shift=config["shift"])
        return Scheduler(FlowTime(-steps if inverted else steps), objective, flow, unlike_adm=unlike)
    ends = config["sigma_max"], config["sigma_min"]
    if name == VE:  # Its pipeline takes images to be from 0 to 1.
        sampling = {"sampler": "ancestral", "v": 1, "T": config["num_train_timesteps"]}
        spacing = PowerSpacing(*ends, None)
        return Scheduler(Deviation(False), ("score", {}), spacing, sampling, unit_range=True, unlike_adm=unlike)
    parameters = {"sigma_data": config["sigma_data"], "negated": config["prediction_type"] == "v_prediction"}
    spacing = PowerSpacing(*ends, config["rho"] if config["sigma_schedule"] == "karras" else None)
    return Scheduler(Deviation(True), ("edm", parameters), spacing, unlike_adm=unlike)


def _of_steps(name: str, given: dict[str, Any]) -> Scheduler:
    built = _built(name, given)
    config = dict(built.config) | given
    logsnrs = torch.logit((1 - built.betas.double()).cumprod(0))
    logsnrs = logsnrs[logsnrs.isfinite()]  # With no signal at its last step, that is left out.
    known = (each for each in get_args(DiscreteSchedule) if len(logsnrs) == STEPS)
    named = next((each for each in known if torch.allclose(logsnrs, logsnrs_of(each), atol=2e-3)), None)
    odd = [key for key, value in AS_IN_ADM.items() if config.get(key, value) != value] or ([] if named else BETAS)
    variance_type, steps = config.get("variance_type"), tuple(logsnrs.tolist())
    clips = bool(config.get("clip_sample") or config.get("thresholding"))
    sampling = {"sampler": "ddim", "T": USUAL_T}
    if named == "continuous":  # An export of ours.
        sampling = {}
    elif name.startswith("DDPM"):
        T = sum(clips or each > LOWEST_UNCLIPPED for each in steps)
        sampling = {"sampler": "ancestral", "v": int("large" in str(variance_type)), "T": T}
    return Scheduler(
        named or Steps(steps),
        (OBJECTIVES[config.get("prediction_type", "epsilon")], {}),
        step_spacing(named) if named else StepSpacing(steps),
        sampling,
        clips=clips,
        variance_type=variance_type,
        unlike_adm=" ".join(f"{key}={spell(config.get(key))[:40]}" for key in odd) or None,
    )
