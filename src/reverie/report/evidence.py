"""A model's predictions and a run's returns, and the measurements that the verdict rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from reverie.core import Batch, Diagnostics, Spec
from reverie.report.pictures import Frames
from reverie.text import Vocabulary

Values = Float[np.ndarray, " values"]
Squares = Float[np.ndarray, "windows quantities"]
Examples = dict[str, tuple[Frames, Frames]]
"""For each picture that a model sees coarsely: frames as it decoded them, and as they were."""

_TINY = 1e-30
# Of the range [-1, 1] that actions lie in.
_LEAST_ACTION_CHANGE = 0.02
_LEAST_EFFECT, _WEAK_EFFECT, _PLAIN_EFFECT = 1.03, 1.1, 1.5


@dataclass(frozen=True)
class Predictions:
    spec: Spec
    truth: Batch
    has_arrived: Bool[np.ndarray, "time batch"]
    """The rows of the truth's mask, and those that have a reward but no observation."""
    model: Diagnostics
    misled: Diagnostics
    """With other windows' actions after the context."""
    context: int
    are_held_out: bool
    """Whether the episodes are test episodes, which the model never trained on."""
    step_rewards: tuple[float, float]
    """The least and the most that one environment step paid, in the episodes that the windows are from."""
    any_terminated: bool
    examples: Examples = field(default_factory=dict)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    @property
    def horizon(self) -> int:
        return len(self.truth.mask) - self.context

    @property
    def rewarded(self) -> Bool[np.ndarray, "time batch"]:
        """A window's first row does not show the step that earned its reward."""
        return self.has_arrived & (np.arange(len(self.truth.mask)) > 0)[:, None]

    def longest(self, most: int) -> list[int]:
        """Some of the longest windows, evenly spaced, and the newest first."""
        lengths = np.sum(self.truth.mask, axis=0)
        windows = np.flatnonzero(lengths == lengths.max())
        return windows[np.linspace(0, len(windows) - 1, min(most, len(windows))).round().astype(int)].tolist()

    def shown(self, name: str, window: int | None = None) -> "Traces":
        """One observation in one window: by default, the newest of the longest."""
        lengths = np.sum(self.truth.mask, axis=0)
        window = int(np.argmax(lengths)) if window is None else window
        sources = (self.truth.steps.observation, self.model.seen, self.model.closed_loop, self.model.open_loop)
        return Traces(*(source[name][: lengths[window], window] for source in sources))


class Traces(NamedTuple):
    truth: Shaped[np.ndarray, "time ..."]
    seen: Shaped[np.ndarray, "time ..."]
    closed_loop: Shaped[np.ndarray, "time ..."]
    open_loop: Shaped[np.ndarray, "time ..."]


@dataclass(frozen=True)
class History:
    """A run's training episodes, oldest first."""

    returns: Values
    steps: Values
    test_returns: Values
    warmup_episodes: int
    action_repeat: int
    episode_steps: int | None

    @property
    def rates(self) -> Values:
        """Each episode's mean reward for an environment step."""
        return self.returns / self.steps if len(self.steps) else np.zeros(1)


def is_constant(values: Values | Sequence[float]) -> bool:
    """But for the rounding of float32."""
    return not len(values) or bool(np.ptp(values) <= 1e-5 * np.max(np.abs(values)))


def is_above(higher: Values, lower: Values) -> bool:
    """By more than two standard errors."""
    error = np.sqrt(higher.var(ddof=1) / len(higher) + lower.var(ddof=1) / len(lower))
    return bool(higher.mean() - lower.mean() > 2 * error) and not is_constant([higher.mean(), lower.mean()])


def is_at_ceiling(history: History, span: int, low: float, high: float) -> bool:
    """Whether the last episodes last as long as they can, and earn nearly the best reward seen at every step."""
    low, high = min(low, history.rates.min()), max(high, history.rates.max())
    if is_constant([low, high]):
        return high > 0 and bool(np.all(history.steps[-span:] == history.episode_steps))
    is_full = np.all(history.steps[-span:] == (history.episode_steps or history.steps.max()))
    return bool(is_full and high > 0 and history.rates[-span:].mean() >= high - 0.05 * min(high - low, high))


def unchanging(predictions: Predictions) -> list[str]:
    """The observations that stand still in every window. Padding repeats a row, so it adds no change."""
    observed = predictions.truth.steps.observation
    names = (each.name for each in (*predictions.spec.predicted, *predictions.spec.texts))
    return [name for name in names if np.all(observed[name] == observed[name][:1])]


def forecast_ratio(predictions: Predictions, reach: int) -> float | None:
    """The model's error over the better trivial forecast's, as a geometric mean of the quantities that move."""
    ratios: list[float] = []
    for name, predicted in predictions.model.open_loop.items():
        truth = predictions.model.seen[name].astype(np.float32)
        guesses = (predicted, truth[predictions.context - 1], truth[predictions.truth.mask].mean(axis=0))
        model, last, mean = (_squares(predictions, truth, guess, reach).sum(axis=0) for guess in guesses)
        trivial = np.minimum(last, mean)
        ratios += (model[trivial > 0] / trivial[trivial > 0]).tolist()
    for name, words in predictions.model.open_loop_texts.items():
        truth = predictions.truth.steps.observation[name]
        model, last = (
            _squares(predictions, truth, guess, reach).sum() for guess in (words, truth[predictions.context - 1])
        )
        ratios += [model / last] if last else []
    return float(np.exp(0.5 * np.mean(np.log(np.maximum(ratios, _TINY))))) if ratios else None


def other_actions(actions: Float[np.ndarray, "time batch action"], context: int) -> Float[np.ndarray, "..."]:
    """After the context, those of a distant window. They run backwards, so that windows that overlap differ too."""
    others = np.roll(actions[context:][::-1], actions.shape[1] // 2, axis=1)
    return np.concatenate([actions[:context], others])


def actions_vary(predictions: Predictions) -> bool:
    actions, context = predictions.truth.steps.action, predictions.context
    changes = (other_actions(actions, context) - actions)[context:][predictions.truth.mask[context:]]
    return bool(np.sqrt(np.mean(changes**2, axis=0)).max() > _LEAST_ACTION_CHANGE)


def action_effect(predictions: Predictions, reach: int) -> tuple[bool, float, str] | None:
    """Whether the wrong actions clearly make a forecast worse, by what factor, and of which quantity.

    A fast system shows it within `reach`, before both forecasts are lost, and a slow one over the whole window.
    """
    effects = []
    pairs = zip(_forecasts(predictions, predictions.model), _forecasts(predictions, predictions.misled), strict=True)
    for (name, truth, right), (_, _, wrong) in pairs:
        labels = predictions.spec.labels_of(name) if name in predictions.model.open_loop else [name]
        for rows in (reach, predictions.horizon):
            base, misled = (_squares(predictions, truth, guess, rows) for guess in (right, wrong))
            ratios, losses = np.sqrt(misled.sum(axis=0) / np.maximum(base.sum(axis=0), _TINY)), misled - base
            is_steady = (losses.mean(axis=0) * np.sqrt(len(losses) - 1) > 3 * losses.std(axis=0)) & (len(losses) > 2)
            moves = _squares(predictions, truth, truth[predictions.context - 1], rows).any(axis=0)
            for index in np.flatnonzero(moves & (ratios > np.where(is_steady, _LEAST_EFFECT, _WEAK_EFFECT))):
                is_clear = bool(is_steady[index] or ratios[index] > _PLAIN_EFFECT)
                effects.append((is_clear, float(ratios[index]), labels[int(index)]))
    return max(effects, default=None)


def reward_errors(predictions: Predictions) -> tuple[float, float]:
    """The root mean squared errors of the model, with every observation seen, and of the best constant."""
    truth = np.asarray(predictions.truth.steps.reward, float)[predictions.rewarded]
    errors = predictions.model.closed_loop_reward[predictions.rewarded] - truth
    return float(np.sqrt(np.mean(errors**2))), float(truth.std())


def _forecasts(predictions: Predictions, model: Diagnostics) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    steps = predictions.truth.steps
    for name, predicted in model.open_loop.items():
        yield name, model.seen[name], predicted
    for name, words in model.open_loop_texts.items():
        yield name, steps.observation[name], words
    if predictions.spec.has_rewards and not is_constant(predictions.step_rewards):
        yield "the reward", steps.reward[..., None], model.open_loop_reward[..., None]


def _squares(
    predictions: Predictions, truth: Shaped[np.ndarray, "time batch ..."], guess: Shaped[np.ndarray, "..."], reach: int
) -> Squares:
    """Squared errors, summed over the first rows after the context. A picture is one quantity, and so is a text."""
    rows = slice(predictions.context, predictions.context + reach)
    squares = (np.broadcast_to(guess, truth.shape)[rows].astype(float) - truth[rows]) ** 2
    if truth.dtype == np.int32:
        squares = np.sum(squares > 0, axis=-1, keepdims=True, dtype=float)
    if squares.ndim > 3:
        squares = squares.mean(axis=(2, 3, 4))[..., None]
    return np.where(predictions.truth.mask[rows, :, None], squares, 0).sum(axis=0)
