"""The report's HTML. It needs no script and no other file, and users' text is always escaped."""

import base64
from collections.abc import Iterator, Mapping
from html import escape
from importlib import resources

import numpy as np

from reverie.runs.report import charts, pictures
from reverie.runs.report.contents import Contents, Predictions

_SHEET_COLUMNS = 12


def render(contents: Contents) -> str:
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    with charts.report_style():
        body = "\n".join(_body(contents))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(contents.title)}</title><style>{style}</style></head>\n<body>{body}</body></html>\n"
    )


def _body(contents: Contents) -> Iterator[str]:
    rows, predictions = contents.rows, contents.predictions
    yield f'<h1>{escape(contents.title)}</h1><div class="top">{_table(contents.facts)}{_clip(contents.clip)}</div>'

    yield "<h2>Learning curve</h2>"
    if any("train/return" in row for row in rows):
        yield _chart(charts.learning_curve(rows), "Return against steps and against time")
    else:
        yield "<p>No episode has ended yet.</p>"

    if predictions:
        yield from _predictions(predictions, contents.seconds_per_row)
        yield f"<h2>Predicted against true reward</h2><p>{_reward_summary(predictions)}</p>"
        yield _chart(charts.rewards(predictions), "Predicted against true reward")

    yield "<h2>Losses</h2>"
    names = {name for row in rows for name in row if "/" in name and not name.startswith(("train/", "test/"))}
    if names:
        ordered = sorted(names, key=lambda name: (not name.startswith("loss/"), name))
        yield _chart(charts.losses(rows, ordered), "Losses against updates")
    else:
        yield "<p>The model has not been updated yet. Train for longer.</p>"

    yield "<h2>Where the time went</h2>"
    yield _chart(charts.time_spent(contents.seconds), "Seconds by activity")
    yield f"<details><summary>Settings</summary>{_table(contents.settings)}</details>"


def _clip(clip: bytes | None) -> str:
    if clip is None:
        return "<figure><p>There is no clip: no test has ended yet, or the environment does not render.</p></figure>"
    image = _image(clip, "gif", "A clip of the agent", "clip")
    return f"<figure>{image}<figcaption>The agent in its latest test.</figcaption></figure>"


def _predictions(predictions: Predictions, seconds_per_row: float | None) -> Iterator[str]:
    source = "a test episode that it never trained on" if predictions.are_held_out else "a training episode"
    yield (
        "<h2>Open-loop predictions beside the truth</h2>"
        f"<p>The model sees the first {predictions.context} observations (shaded) of {source}. "
        "After that it gets only the actions.</p>"
    )
    for name in (each.name for each in predictions.spec.predicted if each.kind == "image"):
        if len(predictions.spec.predicted) > 1:
            yield f"<h3>{escape(name)}</h3>"
        yield _sheet(predictions, name)
        truth, _, _, imagined = predictions.shown(name)
        clip = pictures.gif(list(pictures.side_by_side(truth, imagined)), seconds_per_row)
        image = _image(clip, "gif", "Truth beside the open-loop prediction", "clip")
        caption = "<figcaption>Truth on the left, open loop on the right.</figcaption>"
        yield f'<figure class="pair">{image}{caption}</figure>'
    if vectors := [each.name for each in predictions.spec.predicted if each.kind == "vector"]:
        chart, left_out = charts.vector_predictions(predictions, vectors)
        yield _chart(chart, "Open-loop predictions of each dimension")
        if left_out:
            yield f"<p>{left_out} more dimensions are not shown.</p>"


def _sheet(predictions: Predictions, name: str) -> str:
    truth, seen, closed, imagined = predictions.shown(name)
    context = predictions.context
    later = np.geomspace(1, max(len(truth) - context, 1), _SHEET_COLUMNS - 2).round().astype(int) + context - 1
    times = sorted({0, context - 1, *later.tolist()} & set(range(len(truth))))
    lines = {"truth": truth} | ({} if np.array_equal(truth, seen) else {"blurred input": seen})
    lines |= {"closed loop": closed, "open loop": imagined, "its error": pictures.error_frames(seen, imagined)}
    heads = "".join(f'<th class="seen">{time}</th>' if time < context else f"<th>{time}</th>" for time in times)
    html = [f"<tr><th>decision</th>{heads}{'<th></th>' * (_SHEET_COLUMNS - len(times))}</tr>"]
    for label, frames in lines.items():
        cells = (_image(pictures.png(frames[time]), "png", f"{label} at decision {time}") for time in times)
        html.append(f"<tr><th>{label}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return f'<table class="sheet">{"".join(html)}</table>'


def _reward_summary(predictions: Predictions) -> str:
    truth = np.asarray(predictions.truth.steps.reward, float)[predictions.rewarded]
    errors = predictions.model.closed_loop_reward[predictions.rewarded] - truth
    summary = f"Over {len(truth):,} decisions, the root mean squared error is {np.sqrt(np.mean(errors**2)):.3g}"
    if np.ptp(truth) == 0:
        return f"{summary}. The true reward was {truth[0]:.3g} at every one of them."
    return f"{summary}. The best constant guess would give {truth.std():.3g}."


def _table(entries: Mapping[str, object]) -> str:
    lines = (f"<tr><th>{escape(name)}</th><td>{escape(str(value))}</td></tr>" for name, value in entries.items())
    return f"<table>{''.join(lines)}</table>"


def _chart(svg: bytes, description: str) -> str:
    return _image(svg, "svg+xml", description, "chart")


def _image(content: bytes, kind: str, description: str, style: str = "frame") -> str:
    data = base64.b64encode(content).decode()
    return f'<img class="{style}" alt="{escape(description)}" src="data:image/{kind};base64,{data}">'
