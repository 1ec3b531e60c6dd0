"""The benchmark's figures as tables and plots."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edge_agent.formats.fitting import aligned

Figures = dict[str, Any]


def tables(figures: Figures) -> str:
    machine = ", ".join(f"{name} {value}" for name, value in figures["machine"].items())
    parts = [machine, figures["model"]]
    sections = (_frames, _video, _interfaces, _learning, _stages, _decisions)
    parts += (aligned(table) for rows in sections if (table := [*rows(figures)]))
    return "\n\n".join([*parts, "\n".join(_others(figures))])


def _frames(figures: Figures) -> Iterator[list[str]]:
    yield [
        "frames",
        "kB",
        "CPU ms: stock",
        "floor",
        "agent",
        "stock/agent",
        "agent/floor",
        "fps: stock",
        "agent",
        "gain",
    ]
    for name, case in figures["frames"].items():
        stock, floor, agent = case["stock"], case.get("floor"), case["agent"]
        yield [
            name,
            f"{case['mean_bytes'] / 1000:.0f}",
            *(f"{each['cpu_ms']:.2f}" if each else "" for each in (stock, floor, agent)),
            f"{stock['cpu_ms'] / agent['cpu_ms']:.2f}x",
            f"{agent['cpu_ms'] / floor['cpu_ms']:.2f}x" if floor else "",
            *(f"{1000 / each['wall_ms']:.1f}" for each in (stock, agent)),
            f"{stock['wall_ms'] / agent['wall_ms']:.2f}x",
        ]


def _video(figures: Figures) -> Iterator[list[str]]:
    if "video" in figures:
        yield ["video", "CPU ms: stock", "floor", "agent", "stock/agent", "agent/floor"]
    for name, case in figures.get("video", {}).items():
        stock, floor, agent = taken = [case[who]["cpu_ms"] for who in ("stock", "floor", "agent")]
        yield [
            name,
            *(f"{ms:.2f}" for ms in taken),
            f"{stock / agent:.2f}x",
            f"{agent / floor:.2f}x",
        ]


def _interfaces(figures: Figures) -> Iterator[list[str]]:
    yield ["interface", "CPU ms: bare", "agent", "agent/bare"]
    for name, case in figures["interfaces"].items():
        bare, agent = case["bare_ms"], case["agent_ms"]
        yield [name, f"{bare:.3g}", f"{agent:.3g}", f"{agent / bare:.2f}x"]


def _learning(figures: Figures) -> Iterator[list[str]]:
    yield ["learner, CPU ms", "off", "on", "added", "learning one answer"]
    for name, case in figures["learning"].items():
        plain, learning, answer = (case[key] for key in ("plain_ms", "learning_ms", "answer_ms"))
        added = f"{learning / plain - 1:+.0%}"
        yield [name, f"{plain:.3g}", f"{learning:.3g}", added, f"{answer:.3g}"]


def _stages(figures: Figures) -> Iterator[list[str]]:
    yield ["stage, at 1080p", "median ms", "99th percentile"]
    for name, stage in figures["stages"].items():
        yield [name, f"{stage['median_ms']:.3f}", f"{stage['p99_ms']:.3f}"]


def _decisions(figures: Figures) -> Iterator[list[str]]:
    marks = list(figures["decisions_us"]["binary"]["fixed"])
    yield ["decide and learn, µs up to round", *(f"{mark:,}" for mark in marks), "of an invoke"]
    spans = [mark - before for before, mark in zip([0, *marks], marks, strict=False)]
    for task, policies in figures["decisions_us"].items():
        for name, means in policies.items():
            mean_us = (
                sum(means[mark] * span for mark, span in zip(marks, spans, strict=True)) / marks[-1]
            )
            share = mean_us / 1000 / figures["invoke_ms"]
            yield [f"{name}, {task}", *(f"{means[mark]:.1f}" for mark in marks), f"{share:.2%}"]


def _others(figures: Figures) -> Iterator[str]:
    rows, start, upload, process = (
        figures[key] for key in ("rows_per_s", "start_up", "upload_bytes", "process")
    )
    yield f"one invoke: {figures['invoke_ms']:.3f} ms"
    yield (
        f"rows: {rows['agent']:,.0f} a second, {rows['agent'] / rows['bare']:.2f} of a bare loop's "
        f"{rows['bare']:,.0f}"
    )
    yield (
        f"start to first result: {start['agent_s']:.3f} s, "
        f"{start['agent_s'] / start['bare_s']:.2f}x "
        f"a bare script's {start['bare_s']:.3f} s"
    )
    yield (
        f"a 1080p offload to a 224 px server: {upload['sent'] / 1000:.1f} kB, "
        f"{upload['original'] / upload['sent']:.1f}x fewer than {upload['original'] / 1000:.0f} kB"
    )
    yield f"peak memory at 1080p: {process['peak_mb']:.0f} MB"
    yield f"idle, watching a folder: {process['idle_core_share']:.2%} of a core"
    if "agreement" in figures:
        yield f"answers for your images that match the stock recipe's: {figures['agreement']:.1%}"


def plot(figures: Figures, folder: Path) -> None:
    from matplotlib.figure import Figure

    folder.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    cases = {name: case for name, case in figures["frames"].items() if "floor" in case}
    for place, who in enumerate(("stock", "floor", "agent")):
        heights = [case[who]["cpu_ms"] for case in cases.values()]
        bars = axes.bar(
            [index + (place - 1) / 4 for index in range(len(cases))], heights, 1 / 4, label=who
        )
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(cases)), cases)
    axes.set(ylabel="CPU ms a frame", title=figures["machine"]["model"])
    axes.legend()
    figure.savefig(folder / "frames.png")

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    colours = {name: f"C{index}" for index, name in enumerate(figures["decisions_us"]["binary"])}
    for axes, (task, policies) in zip(panels, figures["decisions_us"].items(), strict=True):
        for name, means in policies.items():
            axes.loglog(means.keys(), means.values(), ".-", color=colours[name], label=name)
        axes.set(title=task, xlabel="round")
    panels[0].set_ylabel("µs to decide and learn")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(folder / "decisions.png")
