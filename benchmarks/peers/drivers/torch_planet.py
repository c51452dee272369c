"""The `planet` preset's layers, loss and planner in eager PyTorch. Sizes are named as Reverie's settings are."""

import itertools
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING = 1024


def dense(*sizes: int) -> nn.Sequential:
    return between_relus([nn.Linear(*pair) for pair in itertools.pairwise(sizes)])


def between_relus(layers: list[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU(inplace=True))][:-1])


def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, raw_std = outputs.chunk(2, -1)
    return mean, functional.softplus(raw_std) + 0.1


def drawn(outputs: Tensor) -> Tensor:
    mean, std = gaussian(outputs)
    return mean + std * torch.randn_like(mean)


class Planet(nn.Module):
    def __init__(self, sizes: SimpleNamespace, layout: torch.memory_format) -> None:
        super().__init__()
        latent, memory, hidden = sizes.latent_size, sizes.memory_size, sizes.hidden_size
        shrinking = itertools.pairwise([3, 32, 64, 128, 256])
        growing = zip(itertools.pairwise([128, 64, 32, 3]), [5, 6, 6], strict=True)
        self.encoder = between_relus([nn.Conv2d(*pair, 4, stride=2) for pair in shrinking])
        self.projection = nn.Linear(latent + memory, EMBEDDING)
        self.first_maps = nn.ConvTranspose2d(EMBEDDING, 128, 5, stride=2)
        self.decoder = between_relus([nn.ConvTranspose2d(*pair, kernel, stride=2) for pair, kernel in growing])
        self.entry = nn.Linear(latent + sizes.actions, hidden)
        # nn.GRUCell resets after its product and has a second bias, so it is not the same layer.
        self.gates, self.candidate = nn.Linear(hidden + memory, 2 * memory), nn.Linear(hidden + memory, memory)
        self.prior = dense(memory, hidden, 2 * latent)
        # The posterior's first layer in two parts, so that the frames' share is one large product, as in Reverie.
        self.evidence, self.recall = nn.Linear(EMBEDDING, hidden), nn.Linear(memory, hidden, bias=False)
        self.posterior = nn.Linear(hidden, 2 * latent)
        self.reward = dense(latent + memory, 300, 300, 300, 1)
        self.sizes, self.layout = sizes, layout
        self.to(sizes.device, memory_format=layout)

    def loss(self, frames: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        """The arguments' leading axes are time and batch."""
        scaled = self._scaled(frames.flatten(0, 1))
        sample, memory = self.initial(frames.shape[1])
        rows = []
        for evidence, action in zip(self._evidence(scaled).unflatten(0, frames.shape[:2]), actions, strict=True):
            memory = self._remember(sample, memory, action)
            outputs = self._correct(memory, evidence)
            sample = drawn(outputs)
            rows.append((outputs, sample, memory))
        outputs, samples, memories = (torch.cat(column) for column in zip(*rows, strict=True))
        features = torch.cat([samples, memories], -1)

        (mean, std), (prior_mean, prior_std) = gaussian(outputs), gaussian(self.prior(memories))
        ratio, distance = std / prior_std, (mean - prior_mean) / prior_std
        divergence = (0.5 * (ratio**2 + distance**2 - 1) - ratio.log()).sum(-1)
        pixel_loss = 0.5 * functional.mse_loss(self._decoded(features), scaled, reduction="sum") / len(scaled)
        reward_loss = 0.5 * functional.mse_loss(self.reward(features)[:, 0], rewards.flatten())
        return (divergence - self.sizes.free_nats).relu().mean() + pixel_loss + self.sizes.reward_weight * reward_loss

    def initial(self, batch: int) -> tuple[Tensor, Tensor]:
        return self._zeros(batch, self.sizes.latent_size), self._zeros(batch, self.sizes.memory_size)

    @torch.inference_mode()
    def decide(self, sample: Tensor, memory: Tensor, action: Tensor, frame: Tensor) -> Tensor:
        """Takes in one frame, and plans by the cross-entropy method."""
        sizes = self.sizes
        memory = self._remember(sample, memory, action)
        sample = drawn(self._correct(memory, self._evidence(self._scaled(frame))))
        mean = self._zeros(sizes.horizon, 1, sizes.actions)
        std = torch.ones_like(mean)
        for _ in range(sizes.iterations):
            noise = torch.randn(sizes.horizon, sizes.candidates, sizes.actions, device=sizes.device)
            plans = (mean + std * noise).clamp(-1, 1)
            elites = plans[:, self._returns(sample, memory, plans).topk(sizes.elites).indices]
            std, mean = torch.std_mean(elites, dim=1, correction=0, keepdim=True)
        return mean[0]

    def _returns(self, sample: Tensor, memory: Tensor, plans: Tensor) -> Tensor:
        sample, memory = sample.expand(plans.shape[1], -1), memory.expand(plans.shape[1], -1)
        total = self._zeros(plans.shape[1])
        for actions in plans:
            memory = self._remember(sample, memory, actions)
            sample = drawn(self.prior(memory))
            total += self.reward(torch.cat([sample, memory], -1))[:, 0]
        return total

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, device=self.sizes.device)

    def _convolving(self) -> torch.autocast:
        """In bfloat16 on a GPU, as in Reverie."""
        return torch.autocast(self.sizes.device, torch.bfloat16, enabled=self.sizes.device != "cpu")

    def _scaled(self, frames: Tensor) -> Tensor:
        levels = (frames >> 3).permute(0, 3, 1, 2).to(torch.float32, memory_format=self.layout)
        return levels.add_(torch.rand_like(levels)).div_(32).sub_(0.5)

    def _evidence(self, scaled: Tensor) -> Tensor:
        with self._convolving():
            maps = self.encoder(scaled).relu()
        return self.evidence(maps.flatten(1).float())

    def _decoded(self, features: Tensor) -> Tensor:
        embedding = self.projection(features)[:, :, None, None]
        with self._convolving():
            maps = self.first_maps(embedding).relu()
            return self.decoder(maps.contiguous(memory_format=self.layout)).float()

    def _remember(self, sample: Tensor, memory: Tensor, action: Tensor) -> Tensor:
        inputs = self.entry(torch.cat([sample, action], -1)).relu()
        reset, keep = self.gates(torch.cat([inputs, memory], -1)).sigmoid().chunk(2, -1)
        return torch.lerp(self.candidate(torch.cat([inputs, reset * memory], -1)).tanh(), memory, keep)

    def _correct(self, memory: Tensor, evidence: Tensor) -> Tensor:
        return self.posterior((self.recall(memory) + evidence).relu())
