"""Forecasting evenly spaced windows of recorded episodes, and scoring the forecasts against what happened."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.special import ndtri

from reverie.core import Step
from reverie.datasets.conforming.episodes import conform_episode
from reverie.datasets.reading import LazyEpisodes, observed_lengths
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.evaluation.texts import ComparedText
from reverie.inference.forecasts import futures_of
from reverie.inference.snapshot import Snapshot
from reverie.inference.surprise import Surprises, surprises_in
from reverie.metrics import RegressionMetrics
from reverie.names import places_of, some
from reverie.runs.progress import say

CONTEXT, HORIZON, LEVEL = 10, 50, 0.9
_MOST_SCORED = 2**17
_WINDOWS, _PICTURE_WINDOWS = 128, 16
# Long horizons, large pictures and many samples get fewer windows.
_MOST_NUMBERS = 2**25


def window_sizes(
    lengths: Mapping[str, Sequence[int]], context: int | None, horizon: int | None, usual_context: int = CONTEXT
) -> tuple[int, int]:
    """Rows seen and rows forecast. What is not given shrinks until half of each data set's episodes fit."""
    for name, counts in lengths.items():
        if not counts:
            raise ReverieError(f"{name} holds no episodes. Give logs, or a run that has some.")
        if (needed := (context or 1) + (horizon or 1)) > max(counts) + 1:
            raise ReverieError(
                f"The context and horizon need {needed:,} rows, but the longest episode of {name} has "
                f"{max(counts) + 1:,}. Shorten --context or --horizon."
            )
    usable = ([count + 1 for count in sorted(counts) if count + 1 >= needed] for counts in lengths.values())
    rows = min(each[len(each) // 2] for each in usable)
    context = context or min(usual_context, rows - horizon if horizon else max(1, rows // 3))
    return context, horizon or min(HORIZON, rows - context)


def window_starts(lengths: Sequence[int], rows: int, most: int) -> Int[np.ndarray, "windows 2"]:
    """The episode and first row of up to `most` evenly spaced windows."""
    counts = np.maximum(np.asarray(lengths) + 2 - rows, 0)
    ends = np.cumsum(counts)
    chosen = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(int)
    episodes = np.searchsorted(ends, chosen, side="right")
    return np.stack([episodes, chosen - (ends - counts)[episodes]], axis=1)


@dataclass(frozen=True, eq=False)
class Compared:
    """One observation, or the reward, in the data's units. A target is NaN past its episode's end."""

    context: Shaped[np.ndarray, "windows context ..."]
    target: Shaped[np.ndarray, "windows horizon ..."]
    mean: Float[np.ndarray, "windows horizon ..."]
    std: Float[np.ndarray, "windows horizon ..."]
    samples: Float[np.ndarray, "windows samples horizon ..."]

    @property
    def is_picture(self) -> bool:
        return self.target.ndim > 3

    @cached_property
    def is_real(self) -> Bool[np.ndarray, "windows horizon"]:
        return ~np.isnan(self.target.reshape(*self.target.shape[:2], -1)[..., 0])

    def squared_errors(self) -> Float[np.ndarray, "2 horizon dimensions"]:
        """The model's and those of repeating the last value, as means over windows. A picture is one dimension."""
        guesses = (self.mean, self.context[:, -1:])
        is_real = self.is_real.reshape(*self.is_real.shape, *[1] * (self.target.ndim - 2))
        means = [np.mean(np.square(guess.astype(float) - self.target), axis=0, where=is_real) for guess in guesses]
        squares = np.reshape(means, (2, self.target.shape[1], -1))
        return squares.mean(axis=2, keepdims=True) if self.is_picture else squares

    def spread_metrics(self) -> RegressionMetrics:
        mean, std, target, counts = (each.ravel() for each in self._spreads)
        return RegressionMetrics(mean, std, target, mask=counts)

    def coverage_by_horizon(self) -> list[float | None]:
        mean, std, target, counts = self._spreads
        covered = np.sum(counts & (np.abs(target - mean) <= ndtri(0.5 + LEVEL / 2) * std), axis=1)
        return [
            each / count if count else None
            for each, count in zip(covered.tolist(), counts.sum(axis=1).tolist(), strict=True)
        ]

    @cached_property
    def _spreads(self) -> tuple[Shaped[np.ndarray, "horizon numbers"], ...]:
        """The means, spreads and targets, or a fixed sample of many; and which of them can be scored."""
        arrays = (self.mean, self.std, self.target)
        mean, std, target = (np.moveaxis(each, 1, 0).reshape(each.shape[1], -1) for each in arrays)
        few = np.random.default_rng(0).permutation(mean.shape[1])[: max(_MOST_SCORED // len(mean), 1024)]
        mean, std, target = mean[:, few], std[:, few], target[:, few]
        return mean, std, target, np.isfinite(mean + std + target) & (std > 0)

    def to_json(self) -> dict[str, Any]:
        spread = self.spread_metrics()
        scores: dict[str, Any] = {
            "coverage": spread.interval_coverage(LEVEL) if spread.count else None,
            "coverage_by_horizon": self.coverage_by_horizon(),
            "crps": spread.crps() if spread.count else None,
            "log_likelihood": spread.log_likelihood() if spread.count else None,
        }
        for key, squares in zip(("rmse", "last_value_rmse"), self.squared_errors(), strict=True):
            by_dimension = np.average(squares, axis=0, weights=self.is_real.sum(axis=0))
            scores[key] = _root(by_dimension.mean())
            scores[f"{key}_by_horizon"] = list(map(_root, squares.mean(axis=1)))
            scores[f"{key}_by_dimension"] = list(map(_root, by_dimension))
        return scores


@dataclass(frozen=True, eq=False)
class Backtest:
    starts: Int[np.ndarray, "windows 2"]
    observations: dict[str, Compared]
    reward: Compared | None
    disagreement: Float[np.ndarray, "windows horizon"] | None = None
    actions: dict[str, Float[np.ndarray, "windows horizon"]] = field(default_factory=dict)
    """Those that the forecasts follow from, where they have names."""
    texts: dict[str, ComparedText] = field(default_factory=dict)

    @property
    def horizon(self) -> int:
        return next(each.target.shape[1] for part in (self.observations, self.texts) for each in part.values())

    def labelled(self) -> list[tuple[str, Compared]]:
        return [*self.observations.items(), *([("reward", self.reward)] if self.reward else [])]

    def by_name(self) -> dict[str, Compared]:
        """Unlike a label, no observation's name here can be taken for the reward's."""
        parts = {f"observations/{name}": compared for name, compared in self.observations.items()}
        return parts | ({"reward": self.reward} if self.reward else {})

    def to_json(self) -> dict[str, Any]:
        return {
            "windows": len(self.starts),
            "horizon": self.horizon,
            "episodes": len(set(self.starts[:, 0].tolist())),
            "observations": {name: compared.to_json() for name, compared in self.observations.items()},
            "texts": {name: compared.to_json() for name, compared in self.texts.items()},
            "actions": list(self.actions),
            "reward": self.reward.to_json() if self.reward else None,
        }

    def arrays(self) -> dict[str, Shaped[np.ndarray, "..."]]:
        """Under the names that the saved file gives them."""
        arrays = {"episode": self.starts[:, 0], "start": self.starts[:, 1]}
        arrays |= {} if self.disagreement is None else {"disagreement": self.disagreement}
        arrays |= {f"actions/{name}": values for name, values in self.actions.items()}
        for prefix, each in self.by_name().items():
            named = {"context": each.context, "target": each.target, "mean": each.mean, "std": each.std}
            named |= {"samples": each.samples} if each.samples.size else {}
            arrays |= {f"{prefix}/{key}": values for key, values in named.items()}
        for name, text in self.texts.items():
            named = {"context": text.context, "target": text.target, "forecast": text.forecast}
            named |= {"samples": text.samples} if text.samples.size else {}
            arrays |= {f"texts/{name}/{key}": values for key, values in named.items()}
        return arrays


def _root(square: float) -> float | None:
    """JSON has no NaN or infinity."""
    return math.sqrt(square) if math.isfinite(square) else None


def backtest(
    snapshot: Snapshot, name: str, episodes: LazyEpisodes, context: int, horizon: int | None, samples: int
) -> tuple[Backtest, Surprises | None]:
    """With no horizon, each window is a whole episode. Text alone gives no surprises."""
    most = _PICTURE_WINDOWS if snapshot.env_spec.has_pictures else _WINDOWS
    try:
        conform_episode(snapshot.belief_env_spec, episodes[0])
        _tell_of_renaming(snapshot.env_spec, name, episodes[0])
        if short := sum(length + 1 < context + (horizon or 1) for length in observed_lengths(episodes)):
            say(f"{name}: {short:,} of {len(episodes):,} episodes are shorter than a window, and are left out.")
        say(f"{name}: forecasting {f'{horizon:,} rows in evenly spaced windows' if horizon else 'whole episodes'}")
        result = backtest_on(snapshot, episodes, context, horizon, samples, most)
        surprises = surprises_in(snapshot, episodes) if snapshot.agent.spec.predicted else None
    except ReverieError as error:
        raise ReverieError(f"{name} does not fit this run. {error}") from error
    if not all(np.isfinite(each.mean).all() for _, each in result.labelled()):
        warnings.warn(f"A forecast of {name} is not finite. Shorten the horizon, or fit for longer.", stacklevel=2)
    return _by_observation(result, snapshot.env_spec), surprises


def _by_observation(result: Backtest, env_spec: EnvironmentSpec) -> Backtest:
    parts = result.observations.items()
    unpacked = [env_spec.unpack({name: vars(each)[key.name] for name, each in parts}) for key in fields(Compared)]
    return replace(result, observations={name: Compared(*(each[name] for each in unpacked)) for name in unpacked[0]})


def backtest_on(
    snapshot: Snapshot,
    episodes: Sequence[Episode],
    context: int,
    horizon: int | None,
    samples: int,
    most: int,
    with_pictures: bool = True,
) -> Backtest:
    spec = snapshot.agent.spec
    env_spec = replace(snapshot.env_spec, has_rewards=snapshot.knows_rewards and episodes[0].rewards is not None)
    lengths, is_whole = observed_lengths(episodes), horizon is None
    horizon = horizon or max(lengths) + 1 - context
    numbers = sum(math.prod(each.shape) for each in spec.inputs) * (context + horizon)
    if with_pictures:
        numbers += sum(math.prod(each.shape) for each in spec.inputs) * horizon * (samples + 2)
        numbers *= snapshot.agent.settings.model.members
    most = max(1, min(most, _MOST_NUMBERS // numbers))
    starts = window_starts(
        np.minimum(lengths, context).tolist() if is_whole else lengths, context + (1 if is_whole else horizon), most
    )
    windows = list(_windows(env_spec, episodes, starts, context + horizon))
    if is_whole:
        # Where actions lead, the last row's is not known.
        ends = (lengths[index] + 1 - (env_spec.actions_lead and lengths[index] > context) for index in starts[:, 0])
        windows = [window.rows(slice(end)) for window, end in zip(windows, ends, strict=True)]
        horizon = max(len(window.reward) for window in windows) - context
    seen, ahead = ([each.rows(part) for each in windows] for part in (slice(context), slice(context, None)))
    mean, std, drawn, disagreement, words = futures_of(snapshot, seen, ahead, samples, with_pictures)

    def compare(recorded: Callable[[Step], Any], predicted: Callable[[Any], Any]) -> Compared:
        truth = _stacked([recorded(window) for window in windows])
        centre, spread = (np.moveaxis(predicted(each), 1, 0) for each in (mean, std))
        futures = np.moveaxis(predicted(drawn), 2, 0)
        if truth.dtype == np.uint8:
            centre, futures = np.clip(centre, 0, 255), np.clip(futures, 0, 255)
        return Compared(truth[:, :context], truth[:, context:], centre, spread, futures)

    def observed(key: str) -> Compared:
        return compare(lambda steps: steps.observation[key], lambda outcome: outcome.observations[key])

    def written(key: str) -> ComparedText:
        numbers, spelled = _stacked([window.observation[key] for window in windows]), env_spec.vocabulary.spelled
        truth, futures = spelled(np.nan_to_num(numbers).astype(int)), np.moveaxis(spelled(words[key]), 2, 0)
        is_real = ~np.isnan(numbers[:, context:, 0])
        return ComparedText(truth[:, :context], truth[:, context:], futures[:, 0], futures[:, 1:], is_real)

    reward = compare(lambda steps: steps.taught_reward, lambda each: each.rewards) if env_spec.has_rewards else None
    observations = {each.name: observed(each.name) for each in spec.predicted if each.name in mean.observations}
    planned = _stacked([env_spec.action_codec.from_agent(each.action) for each in ahead])
    by_name = planned.reshape(len(ahead), horizon, -1).transpose(2, 0, 1)
    actions = dict(zip(env_spec.action_codec.names, by_name, strict=False))
    by_window = None if disagreement is None else np.asarray(disagreement).T
    return Backtest(starts, observations, reward, by_window, actions, {name: written(name) for name in words})


def _stacked(windows: Sequence[Shaped[np.ndarray, "rows ..."]]) -> Shaped[np.ndarray, "windows rows ..."]:
    """Short ones end in NaN."""
    longest = max(map(len, windows))
    ends = (np.full((longest - len(each), *each.shape[1:]), np.nan, np.float32) for each in windows)
    return np.stack(
        [np.concatenate([each, end]) if len(end) else each for each, end in zip(windows, ends, strict=True)]
    )


def _windows(
    env_spec: EnvironmentSpec, episodes: Sequence[Episode], starts: Int[np.ndarray, "windows 2"], rows: int
) -> Iterator[Step]:
    """Only one episode is in memory at a time."""
    for index, places in itertools.groupby(starts.tolist(), lambda place: place[0]):
        episode = conform_episode(env_spec, episodes[index])
        for _, start in places:
            yield env_spec.steps_from(episode, start, rows)


def _tell_of_renaming(env_spec: EnvironmentSpec, name: str, episode: Episode) -> None:
    theirs, ours = [*episode.observations, *episode.disturbances], [codec.name for codec in env_spec.observation_codecs]
    if not set(ours) <= set(theirs):
        say(f"{name}: no name matches, so {', '.join(theirs)} is read as the run's {', '.join(ours)}, by position.")
    elif unused := sorted(set(theirs) - set(ours), key=theirs.index):
        say(f"{name}: the run does not read {some(unused, 12)}.")
    if (given := episode.action_names) and (known := env_spec.action_codec.names) and not places_of(known, given):
        say(f"{name}: {given[0]} is read as the run's only action, {known[0]}.")
