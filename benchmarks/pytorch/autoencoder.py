"""The mixed-representation autoencoder in PyTorch, with the same arithmetic as in JAX."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.nn import functional

from temporal_jax.config.schema import Config
from temporal_jax.methods.base import Weights


class TorchAutoencoder:
    """The dense model, from the JAX initial weights, with fused Adam."""

    def __init__(self, config: Config, weights: Weights) -> None:
        self.config, self.step = config, 0
        layers = weights.params["encoder"]["code"], weights.params["decoder"]
        self.params = [
            torch.tensor(np.array(layer[name]), requires_grad=True)
            for layer in layers
            for name in ("bias", "kernel")
        ]
        self.optimizer = torch.optim.Adam(self.params, fused=True)

    def encode_frames(self, x: torch.Tensor) -> torch.Tensor:
        bias, kernel = self.params[:2]
        return torch.addmm(bias, x - 0.9 * x.mean(1, keepdim=True), kernel).sigmoid_()

    def compute_loss(self, clips: np.ndarray) -> torch.Tensor:
        loss_config, (batch_size, _, length) = self.config.methods["mixed"], clips.shape[:3]
        x = torch.from_numpy(clips).reshape(batch_size * length, -1) / 255
        z = self.encode_frames(x)
        x_hat = torch.addmm(self.params[2], z, self.params[3]).sigmoid_()
        mean, rho, units = z.mean(0), loss_config.rho, loss_config.invariant_units
        sparsity = rho * torch.log(rho / mean) + (1 - rho) * torch.log((1 - rho) / (1 - mean))
        total = functional.mse_loss(x_hat, x, reduction="sum") / len(x)
        total = total + loss_config.beta * sparsity.sum()
        if not units:
            return total
        invariant = z[:, :units]
        if loss_config.objective == "standardised":
            invariant = functional.batch_norm(invariant, None, None, training=True, eps=1e-10)
            matrix = (invariant.T @ invariant / len(x)).fill_diagonal_(0)
            weight = loss_config.alpha * loss_config.decorrelation / (units - 1)
            total = total + weight * matrix.square().sum()
        differences = invariant.reshape(batch_size, length, units).diff(dim=1)
        return total + loss_config.alpha / (batch_size * (length - 1)) * differences.square().sum()

    def apply_update(self, clips: np.ndarray) -> torch.Tensor:
        """Applies one update, and returns the loss before it."""
        optimizer, step_count = self.config.optimizer, self.config.train.steps
        warmup = min(1, (self.step + 1) / (optimizer.warmup_steps + 1))
        cosine = (1 + math.cos(math.pi * self.step / step_count)) / 2
        self.optimizer.param_groups[0]["lr"] = optimizer.learning_rate * warmup * cosine
        self.optimizer.zero_grad()
        loss = self.compute_loss(clips)
        loss.backward()
        self.optimizer.step()
        self.step += 1
        return loss.detach()

    def train_encoder(self, batches: Iterator[np.ndarray], step_count: int) -> Callable:
        """Trains, and returns a function from frames to codes."""
        for _ in range(step_count):
            self.apply_update(next(batches))

        @torch.no_grad()
        def compute_codes(frames: np.ndarray) -> np.ndarray:
            return self.encode_frames(torch.tensor(frames).reshape(len(frames), -1) / 255).numpy()

        return compute_codes
