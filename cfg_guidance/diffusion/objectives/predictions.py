"""Networks that predict something other than ε. In each, ε is linear in z and the network's output."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from cfg_guidance.diffusion.context import Model
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.diffusion.spacing import PAPERS, FlowSpacing, PowerSpacing, Spacing
from cfg_guidance.errors import UserError

VERSION = 1
EDM_LOGSNR_MEAN, EDM_LOGSNR_DEVIATION = 1.6, 3.2
"""EDM2's for 64 px: log s ~ N(−0.8, 1.6²)."""


class Prediction(ABC):
    spacing: Spacing | None = None
    """Its range of λ, if that is not the paper's."""

    def __init__(self, *, negated: bool = False):
        if not isinstance(negated, bool):
            raise UserError(f"objective.negated={negated} should be true or false")
        self.sign = -1 if negated else 1

    def loss(self, network: Model, x: Tensor, c: Tensor, noise: Noise) -> Tensor:
        logsnr, eps = self.draw_logsnr(noise).to(x.dtype), noise.normal(*x.shape[1:])
        alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
        output = self.sign * network(self.input(alpha * x + sigma * eps, alpha, sigma), logsnr, c)
        return self.error(output, x, eps, alpha, sigma).square().mean()

    def eps(self, network: Model, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
        return self.to_eps(self.sign * network(self.input(z, alpha, sigma), logsnr, c), z, alpha, sigma)

    def draw_logsnr(self, noise: Noise) -> Tensor:
        return (self.spacing or PAPERS).at(noise.uniform())

    def input(self, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return z

    @abstractmethod
    def to_eps(self, output: Tensor, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor: ...

    @abstractmethod
    def error(self, output: Tensor, x: Tensor, eps: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        """Whose square is the loss."""


class V(Prediction):
    """v = αε − σx (Salimans & Ho, arXiv 2202.00512)."""

    def to_eps(self, output: Tensor, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return sigma * z + alpha * output

    def error(self, output: Tensor, x: Tensor, eps: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return output - (alpha * eps - sigma * x)


class NormalV(V):
    """The paper's p(λ) spends much of the training where the image is nearly clean, or nearly all noise."""

    def __init__(self, *, mean: float, deviation: float):
        super().__init__()
        if not all(isinstance(each, int | float) for each in (mean, deviation)) or deviation <= 0:
            raise UserError(
                f"objective.mean={mean} should be a number, and objective.deviation={deviation} one above 0"
            )
        self.mean, self.deviation = mean, deviation

    def draw_logsnr(self, noise: Noise) -> Tensor:
        return self.mean + self.deviation * noise.normal()


class X(Prediction):
    """The image itself."""

    def to_eps(self, output: Tensor, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return (z - alpha * output) / sigma

    def error(self, output: Tensor, x: Tensor, eps: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return output - x


class FlowMatching(Prediction):
    """The velocity ε − x along the straight path (αx + σε) / (α + σ) (Lipman et al., arXiv 2210.02747)."""

    spacing = FlowSpacing()

    def input(self, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return z / (alpha + sigma)

    def to_eps(self, output: Tensor, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return (z + alpha * output) / (alpha + sigma)

    def error(self, output: Tensor, x: Tensor, eps: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return output - (eps - x)


class Score(Prediction):
    """The score of x + sε, where s = σ/α (Song et al., arXiv 2011.13456)."""

    spacing = PowerSpacing(noisiest=50, cleanest=0.01, rho=None)

    def input(self, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return z / alpha

    def to_eps(self, output: Tensor, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return -sigma / alpha * output

    def error(self, output: Tensor, x: Tensor, eps: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return sigma / alpha * output + eps


class Edm(Prediction):
    """EDM's F, whose input and target have variance 1 if x has deviation d (Karras et al., arXiv 2206.00364)."""

    spacing = PowerSpacing()

    def __init__(self, *, sigma_data: float, negated: bool):
        super().__init__(negated=negated)
        if not (isinstance(sigma_data, int | float) and sigma_data > 0):
            raise UserError(f"objective.sigma_data={sigma_data} should be a number above 0")
        self.d = sigma_data

    def draw_logsnr(self, noise: Noise) -> Tensor:
        return EDM_LOGSNR_MEAN + EDM_LOGSNR_DEVIATION * noise.normal()

    def input(self, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return z / torch.hypot(sigma, self.d * alpha)

    def to_eps(self, output: Tensor, z: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        r = torch.hypot(sigma, self.d * alpha)
        return sigma * z / r**2 - self.d * alpha / r * output

    def error(self, output: Tensor, x: Tensor, eps: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return output - (sigma * x - self.d**2 * alpha * eps) / (self.d * torch.hypot(sigma, self.d * alpha))
