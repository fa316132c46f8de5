"""What a guidance rule is given. A rule is called once for each batch, and returns the function (z, λ) → ε̃."""

from collections.abc import Callable

import torch
from torch import Tensor

from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.spacing import PAPERS, Spacing
from cfg_guidance.errors import UserError

Model = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(z, λ, c) → ε, with a λ and a label for each example."""
Guided = Callable[[Tensor, Tensor], Tensor]
"""(z, λ) → ε̃, with one λ for the whole batch."""


class Context:
    """Wherever it takes a λ or a label, that may be one for the whole batch or one for each example."""

    def __init__(
        self,
        model: Model,
        labels: Tensor,
        *,
        num_classes: int,
        levels: Tensor,
        noise: Noise,
        guide: Callable[..., Tensor] | None = None,
        spacing: Spacing = PAPERS,
    ):
        """After the channels of ε, `model` may give those of its learned v."""
        self._model, self._guide, self._labels = model, guide, labels
        self.num_classes = self.null_label = num_classes
        self.levels = levels
        """The rising values of λ that the sampler steps through."""
        self.spacing = spacing
        """The model's own range of λ, and its time."""
        self.noise = noise
        """Seeded for each sample, and apart from the sampler's, so that every rule has the same sampling noise."""
        self._last: tuple[Tensor, int, float, Tensor] | None = None

    @property
    def labels(self) -> Tensor:
        return self._labels

    def model(self, z: Tensor, logsnr: Tensor, c: Tensor | int) -> Tensor:
        """ε(z, c), for any labels."""
        return eps_in(self._model(z, _for_each(z, logsnr), _labels_for(z, c)), z)

    def guide(self, z: Tensor, logsnr: Tensor, *c: Tensor) -> Tensor:
        """A weaker model (z, λ, c) → ε, a classifier (z, λ) → logits, or a student (z, λ, c, w) → ε̃."""
        if not self._guide:
            raise UserError("the rule uses a guide. Put `_guide_: weaker` or `classifier` in its YAML file")
        return self._guide(z, _for_each(z, logsnr), *(_labels_for(z, each) for each in c))

    def together(self, z: Tensor, logsnr: Tensor, *labels: Tensor | int) -> tuple[Tensor, ...]:
        """ε(z, c) for each of several sets of labels, from one batch."""
        return tuple(eps_in(each, z) for each in self._outputs(z, logsnr, *labels))

    def cond(self, z: Tensor, logsnr: Tensor) -> Tensor:
        """ε(z, c)"""
        return self.together(z, logsnr, self._labels)[0]

    def pair(self, z: Tensor, logsnr: Tensor) -> tuple[Tensor, Tensor]:
        """ε(z, c) and ε(z, ∅), from one batch."""
        cond, uncond = self.together(z, logsnr, self._labels, self.null_label)
        return cond, uncond

    def known_cond(self, z: Tensor, logsnr: Tensor) -> Tensor:
        """ε(z, c) for a variant, which need not pay for it again if the rule has just done so."""
        return eps_in(self._known(z, logsnr), z)

    def learned_v(self, z: Tensor, logsnr: Tensor) -> Tensor:
        """For a sampler, from that same pass."""
        return self._known(z, logsnr)[:, z.shape[1] :]

    def _outputs(self, z: Tensor, logsnr: Tensor, *labels: Tensor | int) -> tuple[Tensor, ...]:
        count, every_label = len(labels), torch.cat([_labels_for(z, c) for c in labels])
        found = self._model(torch.cat([z] * count), _for_each(z, logsnr).repeat(count), every_label).split(len(z))
        for c, output in zip(labels, found, strict=True):
            if c is self._labels:
                self._remember(z, logsnr, output)
        return found

    def _known(self, z: Tensor, logsnr: Tensor) -> Tensor:
        if not (self._last and self._last[0] is z and self._last[1:3] == (_changes(z), float(logsnr))):
            self.cond(z, logsnr)
        assert self._last
        return self._last[3]

    def _remember(self, z: Tensor, logsnr: Tensor, cond: Tensor) -> None:
        # A copy, since the rule may change its own in place.
        self._last = None if logsnr.ndim else (z, _changes(z), float(logsnr), cond.detach().clone())


def eps_in(output: Tensor, z: Tensor) -> Tensor:
    """Without the learned v that may follow it."""
    return output if output.shape == z.shape else output[:, : z.shape[1]]


def with_null_from(guide: Model, model: Model, null_label: int) -> Model:
    """For a model that has no null class, whose ε(z, ∅) is that of an unconditional network."""

    def both(z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        shares = [(model, (c != null_label).nonzero()[:, 0]), (guide, (c == null_label).nonzero()[:, 0])]
        found = [(rows, network(z[rows], logsnr[rows], c[rows])) for network, rows in shares if len(rows)]
        output = z.new_zeros(len(z), *found[0][1].shape[1:])
        for rows, part in found:
            output[rows, : part.shape[1]] = part
        return output

    return both


def _changes(z: Tensor) -> int:
    """How often it has been changed in place, as far as torch counts."""
    return 0 if z.is_inference() else z._version


def _labels_for(z: Tensor, c: Tensor | int) -> Tensor:
    return c if isinstance(c, Tensor) and c.ndim else torch.full((len(z),), int(c), device=z.device)


def _for_each(z: Tensor, logsnr: Tensor) -> Tensor:
    return logsnr.to(z) if logsnr.ndim else z.new_full((len(z),), float(logsnr))
