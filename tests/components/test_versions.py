"""A built-in component is known by its VERSION, so what it computes must not change under one.

The figures below are not results. Each is a weighted sum of the component's output, which other tests show to be right.
If a change moves one, raise VERSION in that component's file and add a line here. Never edit a line.
"""

import pytest
import torch
from helpers import TINY, gaussian_of, guided_by, job_for, network_of, noise_for, recipe_for

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.components.fingerprint import fingerprint
from cfg_guidance.diffusion.denoiser import denoiser
from cfg_guidance.diffusion.discrete import step_spacing
from cfg_guidance.diffusion.mixture import Mixture
from cfg_guidance.diffusion.spacing import FlowSpacing, PowerSpacing
from cfg_guidance.evaluation.extractor import Measured

MIXTURE = Mixture(noise_for(3, seed=9).normal(8) / 2, torch.tensor([0.05, 0.2, 0.5]).double())
WEAKER = Mixture(MIXTURE.means, 2 * MIXTURE.variances)
LABELS = torch.arange(6) % 3
SMALL = {
    "unet": f"{TINY} model.multipliers=[1,2] model.groups=32",
    "dit": "model=dit model.width=16 model.depth=1",
    "edm2": "model=edm2 model.channels=8 model.head_channels=8",
}
PINNED = {
    ("guidance", "auto", "version 1"): -0.939494343,
    ("guidance", "cfg", "version 1"): -0.864293021,
    ("guidance", "cfgpp", "version 1"): -0.982648982,
    ("guidance", "classifier", "version 1"): -0.864293021,
    ("guidance", "diffusers", "version 1"): -0.851247511,
    ("guidance", "distilled", "version 1"): 1.53291127,
    ("guidance", "icg", "version 1"): -1.72839391,
    ("guidance", "schedule", "version 1"): -0.851863344,
    ("sampler", "ancestral", "version 1"): -0.864293021,
    ("sampler", "ddim", "version 1"): -2.36568565,
    ("sampler", "euler_maruyama", "version 1"): -1.00009851,
    ("sampler", "heun", "version 1"): -2.79566944,
    ("sampler", "learned_variance", "version 1"): -0.689684298,
    ("sampler", "sde2m", "version 1"): 0.135321519,
    ("model", "dit", "version 1"): -2.02396794,
    ("model", "edm2", "version 1"): -1.64376881,
    ("model", "unet", "version 1"): -4.13282397,
    ("objective", "edm", "version 1"): -1.44132698,
    ("objective", "epsilon", "version 1"): 8.10024803,
    ("objective", "flow_matching", "version 1"): 7.33910926,
    ("objective", "score", "version 1"): 8800.86434,
    ("objective", "v", "version 1"): 9.3367228,
    ("objective", "v_normal", "version 1"): 9.4971327,
    ("objective", "x", "version 1"): -4.76146352,
    ("optimizer", "adam", "version 1"): 0.744786204,
    ("optimizer", "muon", "version 1"): 0.798875808,
    ("metrics", "fid", "version 1"): 4.88080502,
    ("metrics", "inception_score", "version 1"): 1.23686957,
    ("metrics", "precision", "version 1"): 1,
    ("metrics", "recall", "version 1"): 0.360000014,
    ("metrics", "sfid", "version 1"): 0.107155375,
}


def samples(guide=None, **parts):
    job, noise = job_for(w=0.7, T=9, **parts), noise_for(6)
    denoise = denoiser(guided_by(job, MIXTURE, LABELS, 3, guide))
    more = {"learned_v": lambda z, logsnr: z.sigmoid()} if job.needs_learned_v else {}
    return job.sampler(denoise, noise.normal(2, 2, 2), job.levels, noise, **more)


def of_a_rule(rule):
    guides = {"classifier": MIXTURE.log_densities, "student": lambda z, logsnr, c, w: WEAKER(z, logsnr, c) * w.mean()}
    return samples(guides.get(rule.traits.get("_guide_"), WEAKER), guidance=rule.name)


def of_a_model(model):
    network = network_of(recipe_for(SMALL[model.name]))
    drawn = [each for each in network.buffers() if model.name == "edm2"]  # Its frequencies are random too.
    for number, weight in enumerate([*network.requires_grad_(False).parameters(), *drawn]):
        weight.copy_(noise_for(1, seed=number).normal(*weight.shape)[0] / 4)
    return network(noise_for(6).normal(1, 8, 8).float(), torch.linspace(-9, 9, 6), LABELS)


def of_an_objective(objective):
    x = noise_for(6, seed=1).normal(2, 2, 2)
    return objective().loss(MIXTURE, x, LABELS, noise_for(6)) + objective().eps(
        MIXTURE, x, torch.ones(6).double(), LABELS
    )


def of_an_optimizer(optimizer):
    weight = noise_for(6).normal(3).requires_grad_()
    apart = {"embeddings": set()} if "_embeddings_" in optimizer.traits else {}
    made = optimizer([weight], lr=0.1, weight_decay=0.1, **apart)
    for _ in range(3):
        weight.grad = weight.detach().sin()
        made.step()
    return weight.detach()


def of_a_metric(metric):
    a, b = (noise_for(50, seed).normal(4) * (1 + seed) for seed in (0, 1))
    found = metric(*(Measured(gaussian_of(x), gaussian_of(x.sin()), x, x) for x in (a, b)))
    return torch.tensor(found[0] if isinstance(found, tuple) else found)


OUTPUTS = {
    "guidance": of_a_rule,
    "sampler": lambda sampler: samples(sampler=sampler.name),
    "model": of_a_model,
    "objective": of_an_objective,
    "optimizer": of_an_optimizer,
    "metrics": of_a_metric,
}


def summed(group, name):
    component = PACKAGED.component(group, name)
    output = OUTPUTS[group](component).double().flatten()
    return (group, name, component.record.code.partition(" with diffusers")[0]), float(
        output @ torch.arange(len(output)).double().cos()
    )


@pytest.mark.parametrize(("group", "name"), [(group, name) for group in OUTPUTS for name in PACKAGED.names(group)])
def test_what_a_built_in_computes_changes_only_with_its_version(group, name):
    version, found = summed(group, name)
    assert found == pytest.approx(PINNED[version], rel=1e-4 if group == "model" else 1e-6)


def with_every_variant():
    job = job_for(
        w=2, T=9, interval=(-3, 3), apg={"eta": 0.3, "momentum": -0.5, "norm": 0.2}, rescale=0.5, threshold=0.6
    )
    output = job.run(guided_by(job, MIXTURE, LABELS, 3), torch.arange(6), (2, 2, 2)).double().flatten()
    return job.sampling.variants_version, float(output @ torch.arange(len(output)).double().cos())


def test_what_the_variants_compute_changes_only_with_their_version():
    version, found = with_every_variant()
    assert found == pytest.approx({1: -0.701815}[version], rel=1e-3)


def test_a_models_own_levels_never_change():
    """They are in no key, so another spacing would need another name."""
    spacings = [
        step_spacing("linear"),
        step_spacing("cosine").unclipped(),
        PowerSpacing(),
        PowerSpacing(50, 0.01, None),
        FlowSpacing(shift=3),
    ]
    found = [float(each.levels(9) @ torch.arange(9).double().cos()) for each in spacings]
    assert found == pytest.approx([-6.7323834, -10.3739737, 2.0121564, 1.1049738, -13.6081084], rel=1e-6)


@pytest.mark.parametrize("start", ["class Rule(torch.nn.Module):", "@dataclasses.dataclass\nclass Rule:"])
def test_a_class_in_a_notebook_is_the_same_on_any_line(start):
    def found(source):
        names = {"__name__": "__main__"}
        exec(compile(f"import dataclasses, torch\n{source}", "notebook.py", "exec"), names)
        return fingerprint(names["Rule"])

    source = f"{start}\n    power: int = 3\n    def __call__(self, x): return x ** self.power"
    assert found(source) == found(f"\n\n{source}") != found(source.replace("3", "4"))
