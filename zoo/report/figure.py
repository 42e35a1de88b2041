"""Draws the curves of runs: a panel for each task and metric, and a colour for each algorithm."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from zoo.errors import InputError, printable
from zoo.report.colours import colours_of
from zoo.report.curves import Logs
from zoo.report.labels import describe, row_labels
from zoo.report.rows import NOT_OF_A_ROW, by_settings, first, grouped, mean_band

_STYLES = ("-", "--", ":", "-.")
_MOST_PANELS, _COLUMNS, _LABEL_WIDTH = 60, 3, 60


def draw(runs: Sequence[Logs], metrics: Sequence[str], axis: str) -> Figure:
    """Draw each run as a thin line, and the mean of a configuration's seeds as a thick one where all were measured.

    :param axis: ``"steps"`` or ``"seconds"``
    """
    tasks = sorted(grouped({run.path: run for run in runs}, _task), key=lambda own: _task(first(own)))
    panels = [
        (metric, own)
        for task in tasks
        for metric in metrics
        if (own := {path: run for path, run in task.items() if metric in run.metrics})
    ]
    if len(panels) > _MOST_PANELS:
        raise InputError(f"That would be {len(panels)} panels, and {_MOST_PANELS} fit. Choose some with --envs.")
    columns = len(metrics) if 1 < len(metrics) <= _COLUMNS else min(len(panels), _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    lines = [_lines(own) for _, own in panels]
    figure = Figure(figsize=(5.6 * columns, rows * (3.6 + 0.19 * max(map(len, lines)))), layout="constrained")
    colours = colours_of(str(run.settings["algo"]) for run in runs)
    for index, ((metric, own), labelled) in enumerate(zip(panels, lines, strict=True), 1):
        axes = figure.add_subplot(rows, columns, index, xlabel=axis)
        axes.set_title(_wrapped(_task(first(own))), parse_math=False)
        axes.set_ylabel(printable(metric), parse_math=False)
        _draw_lines(axes, labelled, metric, axis, colours)
    return figure


def _task(run: Logs) -> str:
    details = describe(kwargs) if isinstance(kwargs := run.settings.get("env_kwargs"), dict) else kwargs
    return f"{run.settings['env']} ({details})" if details else str(run.settings["env"])


def _lines(runs: dict[Path, Logs]) -> list[tuple[str, list[Logs]]]:
    """Split a panel's runs by algorithm and settings, and label each group."""

    def settings(run: Logs) -> dict[str, Any]:
        return {key: value for key, value in run.settings.items() if key not in NOT_OF_A_ROW and value is not None}

    groups, variants = [], []
    for of_algo in grouped(runs, lambda run: run.settings["algo"]):
        for group, variant in by_settings(of_algo, settings):
            groups.append([*group.values()])
            variants.append(variant)
    labels = row_labels([str(group[0].settings["algo"]) for group in groups], variants)
    return [(f"{label}, {_count(group)}", group) for label, group in zip(labels, groups, strict=True)]


def _count(runs: list[Logs]) -> str:
    unfinished = sum(not run.is_finished for run in runs)
    return f"{len(runs)} run{'s' * (len(runs) > 1)}" + f", {unfinished} unfinished" * bool(unfinished)


def _draw_lines(
    axes: Axes, lines: list[tuple[str, list[Logs]]], metric: str, axis: str, colours: dict[str, str]
) -> None:
    handles, earlier = [], Counter[str]()
    for _, runs in lines:
        algo = str(runs[0].settings["algo"])
        style: dict[str, Any] = {"color": colours[algo], "linestyle": _STYLES[earlier[algo] % len(_STYLES)]}
        earlier[algo] += 1
        curves = [run.metrics[metric][[int(axis == "seconds"), 2]] for run in runs]
        curves = [curve[:, np.isfinite(curve).all(axis=0)] for curve in curves]
        curves = [curve[:, curve[0].argsort()] for curve in curves if curve.size]
        for x, y in curves:
            axes.plot(x, y, linewidth=0.8, alpha=0.5, marker="o" * (len(x) == 1), **style)
        if band := mean_band(curves):
            axes.plot(band.x, band.y, linewidth=2, **style)
        handles.append(Line2D([], [], linewidth=2, **style))
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, -0.18), "frameon": False, "fontsize": "small"}
    # The labels are set afterwards, as Matplotlib drops those that begin with an underscore.
    for text, (label, _) in zip(axes.legend(handles, ["-"] * len(lines), **place).get_texts(), lines, strict=True):
        text.set(text=_wrapped(label), parse_math=False)


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), _LABEL_WIDTH, max_lines=3)
