"""`cfg_guidance.load`"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.diffusion.pixels import from_uint8, to_uint8
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import is_under
from cfg_guidance.sampling.generate import draw
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.workflows.parts import models_of, sampling_hardware
from cfg_guidance.workflows.sample_request import SampleRequest

OF_THE_MODEL = ["checkpoint", "format", "null_class", "model", "adm", "step"]


class LoadedModel:
    def __init__(self, settings_with: Callable[[Keys], Settings]):
        """`settings_with` gives the settings of `cfg sample` for this model, with further keys."""
        self._settings_with, settings = settings_with, settings_with({})
        self._model = models_of([settings])[0]
        self._hardware, self._vae = sampling_hardware(settings, self._model), settings.vae
        self._predictor = self._model.ready(self._hardware)
        self.network: nn.Module = self._predictor.network
        self.class_names, self.image_shape = self._model.names, self._model.definition.image_shape
        self.z_shape, self.device = self._model.definition.z_shape, self._hardware.device
        self.logsnr_range = tuple(self._model.definition.spacing.levels(2).tolist())

    def eps(self, z: Tensor, logsnr: Tensor | float, c: Tensor | Sequence[int] | int | None = None) -> Tensor:
        """ε(z, λ, c). λ and c are one value or one for each example, and c=None is unconditional."""
        classes, is_conditional = len(self.class_names), bool(self._model.definition.classes)
        z = self._checked("z", z)
        levels, labels = torch.as_tensor(logsnr), torch.as_tensor(classes if c is None else c)
        if not {levels.shape, labels.shape} <= {(), (len(z),)}:
            raise UserError(f"logsnr and c should each have one value, or one for each of the {len(z)} examples")
        if c is None and is_conditional and not self._model.has_null:
            raise UserError("this model has never seen the null label, so it has no unconditional ε. Give c")
        rows = classes + (c is None or self._model.has_null_class)
        if labels.is_floating_point() or not ((labels >= 0) & (labels < rows)).all():
            raise UserError(f"c should hold whole numbers from 0 to {classes - 1}, the places in `class_names`")
        return self._predictor(z, levels.to(z).expand(len(z)), labels.to(self.device, torch.long).expand(len(z)))

    def encode(self, images: Tensor) -> Tensor:
        """From 8-bit images, N × C × H × W, to the model's x. For latents, that is the mean of their distribution."""
        if images.dtype != torch.uint8 or images.shape[1:] != self.image_shape:
            raise UserError(f"images should be uint8, and N × {' × '.join(map(str, self.image_shape))}")
        return self._predictor.codec.encode(from_uint8(images.to(self.device)))

    def decode(self, x: Tensor) -> Tensor:
        """From the model's x to 8-bit images, on the CPU."""
        return to_uint8(self._predictor.codec.decode(self._checked("x", x))).cpu()

    def sample(self, **keys: Any) -> Tensor:
        """8-bit images, N × C × H × W, on the CPU. The keys are those of `cfg sample`, and `classes` take turns."""
        if fixed := [key for key in keys if is_under(key, OF_THE_MODEL)]:
            raise UserError(f"{fixed[0]}= says which model to load. Give it to load(), not to sample()")
        settings = self._settings_with(keys)
        hardware = sampling_hardware(settings, self._model)
        is_as_loaded = hardware == self._hardware and settings.vae == self._vae
        request = SampleRequest(
            settings, self._model if settings.vae == self._vae else self._model.decoded_by(settings.vae), hardware
        )
        if len(request.jobs) > 1:
            raise UserError("sample() draws one set of samples. Give one w, one T and one seed")
        (job,), generator = request.jobs, request.generator
        generator.ready = self._predictor if is_as_loaded else None
        (model, guide), labels = generator.predictors, request.labels(job, settings.num_samples)
        return torch.cat([batch.cpu() for batch in draw(model, job, labels, generator.at_once(job), guide=guide)])

    def _checked(self, name: str, batch: Tensor) -> Tensor:
        if batch.shape[1:] != self.z_shape:
            shape = " × ".join(map(str, self.z_shape))
            raise UserError(f"{name} has shape {tuple(batch.shape)}, and should be N × {shape}")
        return batch.to(self.device, torch.float32)
