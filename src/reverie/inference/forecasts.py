"""Forecasts and encodings of what users recorded, in their own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from reverie.core import Step
from reverie.datasets.conforming.episodes import action_rows, named_arrays, recorded_rows, reward_rows
from reverie.envs.spaces.env_spec import EnvironmentSpec, Recorded
from reverie.envs.spaces.observations import ObservationCodec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.inference.snapshot import Snapshot
from reverie.inference.surprise import in_deviations, one_step_errors
from reverie.models.forecasting import Futures, Outcome
from reverie.replay.windows import pack_steps, pad_windows
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.uncertainty.calibration import stretch_std
from reverie.uncertainty.growth import excursion, growth_after

Arrays = dict[str, Shaped[np.ndarray, "..."]]

MOST_FORECAST_NUMBERS = 2**28
FORECAST, GROWTH, ACTION_RANGE = "doubt/forecast", "doubt/growth", "doubt/action_range"
_FEWEST_ROWS, _OWN_SPREAD_ROWS = 16, 64


class Past(NamedTuple):
    """As a user gives it."""

    observations: Any
    actions: Any
    rewards: Any


@dataclass(frozen=True, eq=False)
class Forecast:
    """One row for each future action: what is observed after it, and the reward for it."""

    observations: Arrays
    """A text's are strings."""
    observations_std: Arrays
    """Texts have none."""
    rewards: Float[np.ndarray, " horizon"] | None
    samples: Arrays = field(default_factory=dict)
    """Sampled observations, with a leading axis of futures."""
    reward_samples: Float[np.ndarray, "samples horizon"] | None = None
    rewards_std: Float[np.ndarray, " horizon"] | None = None
    disagreement: Float[np.ndarray, " horizon"] | None = None
    """None unless the run has several members, or probes."""


def futures_of(
    snapshot: Snapshot,
    contexts: Sequence[Step],
    futures: Sequence[Step],
    samples: int,
    with_pictures: bool = True,
) -> Futures:
    """Contexts of one length, each with the steps after it; of those only actions and disturbances are read."""
    length, horizon, spec = len(contexts[0].reward), max(len(each.reward) for each in futures), snapshot.agent.spec
    numbers = sum(int(np.prod(each.shape)) for each in spec.inputs)
    if (
        numbers * len(contexts) * (length + horizon * (samples + 2 * snapshot.agent.settings.model.members))
        > MOST_FORECAST_NUMBERS
    ):
        raise ReverieError(
            f"This forecast would hold more than the limit of {MOST_FORECAST_NUMBERS:,} numbers. "
            "Shorten the context or the horizon, or ask for fewer samples."
        )
    context, ahead = _batched(contexts, length), _batched(futures, horizon)
    disturbances = {name: ahead.observation[name] for name in spec.disturbances}
    key = key_for(snapshot.config.seed, "forecast")
    is_long = horizon > _OWN_SPREAD_ROWS and ACTION_RANGE in snapshot.calibration
    mean, std, drawn, disagreement, texts = jax.device_get(
        compiled.forecast(
            snapshot.agent,
            snapshot.state,
            context,
            np.int32(length - 1),
            ahead.action,
            disturbances,
            samples,
            key,
            with_pictures,
            _OWN_SPREAD_ROWS if is_long and not samples and snapshot.agent.settings.model.members == 1 else None,
        )
    )
    mean, disagreement = jax.tree.map(lambda each: each[:horizon], (mean, disagreement))
    std = jax.tree.map(lambda each: each[np.minimum(np.arange(horizon), len(each) - 1)], std)
    drawn, texts = jax.tree.map(lambda each: each[:, :horizon], (drawn, texts))
    return _calibrated(snapshot, Futures(mean, std, drawn, disagreement, texts), length, ahead.action[:horizon])


def means_of(snapshot: Snapshot, contexts: Sequence[Step], futures: Sequence[Step], padding: tuple[int, int]) -> Arrays:
    """The forecast observations alone. Calls with as many windows and the same padding share compiled code."""
    context, ahead, last = _batched(contexts, padding[0]), _batched(futures, padding[1]), len(contexts[0].reward) - 1
    given = ahead.action, {name: ahead.observation[name] for name in snapshot.agent.spec.disturbances}
    found = compiled.forecast(
        snapshot.agent, snapshot.state, context, np.int32(last), *given, 0, key_for(0, ""), True, 0
    )
    return jax.device_get(found.mean.observations)


def _grown(snapshot: Snapshot, name: str, std: Any, context: int, actions: Float[np.ndarray, "..."]) -> Any:
    """The model's own spread gives way to the measured growth of its errors, past the rows that it was fitted to."""
    arrays, ahead = snapshot.calibration, np.arange(1.0, len(std) + 1)
    growth, usual = (growth_after(arrays, f"{GROWTH}/{name}", rows) for rows in (context, snapshot.usual_context))
    if not (growth and usual):
        return std
    measured, checked = growth.at(ahead)[:, None], len(arrays[f"{FORECAST}/observations/{name}/0/gain"])
    # What a short context leaves unknown of the state.
    std = np.sqrt(std**2 + np.maximum(measured**2 - usual.at(ahead)[:, None] ** 2, 0)) + 1e-30
    share = np.clip(np.log2(ahead / checked), 0, 1)[:, None, None]
    # No error was measured for inputs beyond the logged ones, so it is taken to grow as they do.
    grown = std ** (1 - share) * (measured * excursion(actions, arrays[ACTION_RANGE])[..., None]) ** share
    return np.float32(np.minimum(np.maximum(grown, std) if snapshot.agent.settings.model.members > 1 else grown, 1e30))


def _calibrated(snapshot: Snapshot, futures: Futures, context: int, actions: Float[np.ndarray, "..."]) -> Futures:
    """Samples are stretched about the mean as their spread is."""
    if not snapshot.calibration:
        return futures

    def spread(name: str, std: Any) -> Any:
        return stretch_std(snapshot.calibration, f"{FORECAST}/{name}", std)

    def moved(mean: Any, before: Any, after: Any, samples: Any) -> Any:
        return mean + (samples - mean) / np.where(before > 0, before, np.inf) * after

    observations = {
        name: _grown(snapshot, name, spread(f"observations/{name}", each), context, actions)
        for name, each in futures.std.observations.items()
    }
    std = Outcome(observations, spread("reward", futures.std.rewards))
    return futures._replace(std=std, samples=jax.tree.map(moved, futures.mean, futures.std, std, futures.samples))


def predict(snapshot: Snapshot, past: Past, future_actions: Any, future_disturbances: Any, samples: int) -> Forecast:
    env_spec = snapshot.env_spec
    given, context = _as_named(env_spec, past.observations), _context(snapshot, past)
    ahead = env_spec.action_codec.to_agent(action_rows(env_spec, future_actions))
    if not len(ahead):
        raise ReverieError("future_actions is empty. Give one action for each step to forecast.")
    if env_spec.actions_lead and len(context.action) > 1:
        context.action[-1] = ahead[0]
    future = snapshot.agent.spec.blank_step(len(ahead))._replace(action=env_spec.in_step(ahead))
    future = future._replace(observation=_coming(env_spec, context, future_disturbances, len(ahead)))
    mean, std, drawn, disagreement, words = futures_of(snapshot, [context], [future], samples)
    texts = {name: env_spec.vocabulary.spelled(each[:, :, 0]) for name, each in words.items()}

    def shown(outputs: Mapping[str, Any], is_spread: bool = False) -> Arrays:
        outputs = env_spec.unpack(outputs)
        codecs = (codec for codec in env_spec.observation_codecs if codec.name in outputs)
        return {each.name: _like(each, outputs[each.name][:, 0], given.get(each.name), is_spread) for each in codecs}

    each_sample = [shown({name: rows[index] for name, rows in drawn.observations.items()}) for index in range(samples)]
    sampled = {name: np.stack([sample[name] for sample in each_sample]) for name in each_sample[0]} if samples else {}
    return Forecast(
        shown(mean.observations) | {name: each[0] for name, each in texts.items()},
        shown(std.observations, is_spread=True),
        np.array(mean.rewards[:, 0]) if snapshot.knows_rewards else None,
        sampled | {name: each[1:] for name, each in texts.items() if samples},
        np.array(drawn.rewards[..., 0]) if snapshot.knows_rewards and samples else None,
        np.array(std.rewards[:, 0]) if snapshot.knows_rewards else None,
        None if disagreement is None else np.array(disagreement[:, 0]),
    )


def surprise(snapshot: Snapshot, past: Past) -> Float[np.ndarray, " decisions"]:
    if not snapshot.agent.spec.predicted:
        raise ReverieError("Surprise is measured on numbers and pictures, and this run reads only text. Use predict.")
    steps = _context(snapshot, past)
    if len(steps.reward) < 2:
        raise ReverieError("actions is empty, so nothing is forecast. Give at least two rows, with an action between.")
    return in_deviations(snapshot, one_step_errors(snapshot, steps)).max(axis=1)


def encode(snapshot: Snapshot, past: Past) -> Float[np.ndarray, "rows features"]:
    return features_of(snapshot, [_context(snapshot, past)])[0]


def features_of(snapshot: Snapshot, episodes: Sequence[Step]) -> list[Float[np.ndarray, "rows features"]]:
    batch = _batched(episodes, max(len(steps.reward) for steps in episodes))
    key = key_for(snapshot.config.seed, "forecast")
    features = np.asarray(compiled.encode(snapshot.agent, snapshot.state, batch, key))
    return [features[: len(steps.reward), index].copy() for index, steps in enumerate(episodes)]


def _batched(windows: Sequence[Step], length: int) -> Step:
    """Padded to a power of two, so that lengths share compiled code."""
    return pad_windows(
        [pack_steps(steps) for steps in windows], max(_FEWEST_ROWS, 1 << (length - 1).bit_length())
    ).steps


def _as_named(env_spec: EnvironmentSpec, observations: Any) -> Mapping[str, Any]:
    if isinstance(observations, Mapping):
        return observations
    if hasattr(observations, "columns"):
        return named_arrays(observations)
    return {env_spec.observation_codecs[0].name if len(env_spec.observation_codecs) == 1 else "an array": observations}


def _context(snapshot: Snapshot, past: Past) -> Step:
    env_spec, actions = snapshot.env_spec, action_rows(snapshot.env_spec, past.actions)
    if snapshot.reads_reward and past.rewards is None and len(actions):
        raise ReverieError("This agent infers its task from rewards. Give rewards, one for each action.")
    if past.rewards is not None and not snapshot.reads_reward:
        raise ReverieError("rewards has no effect, as this agent's belief reads none. Leave it out.")
    observations = recorded_rows(env_spec, _as_named(env_spec, past.observations))
    rewards = None if past.rewards is None else reward_rows(past.rewards)
    return env_spec.steps_of(Episode(observations=observations, actions=actions, rewards=rewards))


def _coming(env_spec: EnvironmentSpec, context: Step, given: Any, horizon: int) -> Recorded:
    """Disturbances at each forecast row. Those that are not given stay at their last value."""
    if given is not None and not (isinstance(given, Mapping) and given and set(given) <= set(env_spec.disturbances)):
        raise ReverieError(
            f"future_disturbances must be a dict of this run's disturbances, which are {list(env_spec.disturbances)}. "
            "Give those, or leave it out."
        )
    past = env_spec.unpack(context.observation)
    coming = {name: np.repeat(past[name][-1:], horizon, axis=0) for name in env_spec.disturbances}
    for codec in (codec for codec in env_spec.observation_codecs if codec.name in (given or {})):
        rows = recorded_rows(env_spec, given or {}, [codec])[codec.name]
        if len(rows) != horizon:
            raise ReverieError(
                f"Disturbance {codec.name!r} has {len(rows)} future rows. Give {horizon}, one for each action."
            )
        coming[codec.name] = codec.to_input(rows)
    return env_spec.pack(coming)


def _like(
    codec: ObservationCodec, rows: Float[np.ndarray, "rows ..."], given: Any, is_spread: bool
) -> Shaped[np.ndarray, "rows ..."]:
    """Back in the shape and range in which the context came. A category gives each of its values a share."""
    if not codec.picture:
        return np.array(rows if codec.categories or codec.cloud else rows.reshape(len(rows), *codec.shape))
    given = np.asarray(given)
    picture, shape = codec.format_of(given), given.shape[1:]
    axis = picture.height_axis
    height, width = shape[axis : axis + 2]
    planes = np.moveaxis(rows if is_spread else np.clip(rows, 0, 255), -1, 1).reshape(-1, *rows.shape[1:3])
    sized = np.stack(
        [np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR)) for plane in planes]
    )
    others = shape[:axis] + shape[axis + 2 :]
    levels = np.moveaxis(sized.reshape(len(rows), *others, height, width), (-2, -1), (axis + 1, axis + 2))
    return levels * (picture.span / 255) + (0 if is_spread else picture.black)
