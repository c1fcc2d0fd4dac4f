"""A stored agent at play, as a GIF; and its values and actions over a two-dimensional state."""

import os
import textwrap
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from PIL import Image

from sb3_ablation.agent.playing import Player
from sb3_ablation.agent.randomness import Purpose
from sb3_ablation.envs.making import find_spec
from sb3_ablation.errors import InputError
from sb3_ablation.report.canvas import Limits, report_style
from sb3_ablation.report.document import slug
from sb3_ablation.report.folders import default_folder
from sb3_ablation.report.looks import NEUTRAL, PALETTE
from sb3_ablation.results.loading import load_results
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training.models import seeded_env
from sb3_ablation.training.stored_agents import stored_agent

MOST_STEPS = 1000
FRAME_HEIGHT = 300
_MAP_CELLS = 100


def _bar_chart(q: np.ndarray, title: str) -> Callable[[int, int], Image.Image]:
    """Returns a function that draws one step. The axes are drawn once, and each step only its bars."""
    figure = Figure(figsize=(3.2, FRAME_HEIGHT / 100), dpi=100)
    canvas, axes = FigureCanvasAgg(figure), figure.add_axes((0.22, 0.16, 0.72, 0.64))
    Limits([q, [0]], ordinary=1e6).apply(axes, "y")
    axes.set(xlabel="Action (the chosen one is dark)", ylabel="Q", xticks=range(0, q.shape[1], q.shape[1] // 10 + 1))
    figure.suptitle(textwrap.fill(title, 44), fontsize=8)
    bars = axes.bar(range(q.shape[1]), 0, animated=True)
    counter = axes.text(0.5, 1.02, "", ha="center", transform=axes.transAxes, animated=True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def draw(step: int, action: int) -> Image.Image:
        canvas.restore_region(background)
        counter.set_text(f"Step {step}" + ("" if np.isfinite(q[step]).all() else ": Q is not finite"))
        for index, bar in enumerate(bars):
            bar.set(
                height=q[step, index] if np.isfinite(q[step, index]) else 0,
                color=NEUTRAL if index == action else "#BBBBBB",
            )
        for artist in (*bars, counter):
            axes.draw_artist(artist)
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    return draw


def _write_gif(player: Player, env: gym.Env, seed: int, title: str, path: Path) -> None:
    scenes: list[Image.Image] = []

    def watch(*_: Any) -> bool:
        pixels = np.asarray(env.render()) if env.render_mode else np.ones((FRAME_HEIGHT, 1, 3))
        scene = Image.fromarray((pixels * 255 if pixels.dtype.kind == "f" else pixels).astype(np.uint8))
        blending = Image.Resampling.NEAREST if 2 * scene.height < FRAME_HEIGHT else Image.Resampling.BILINEAR
        scenes.append(scene.resize((max(scene.width * FRAME_HEIGHT // scene.height, 1), FRAME_HEIGHT), blending))
        return len(scenes) < MOST_STEPS

    try:
        [episode] = player.play(1, 0.0, [seed, Purpose.PLAY], watch)
    except gym.error.DependencyNotInstalled:
        raise InputError(
            "play: drawing this environment needs pygame. Install sb3-ablation with the extra `render`."
        ) from None
    chart = _bar_chart(episode.q, f"{title}, return {episode.earned:g}")

    def frame(step: int) -> Image.Image:
        scene, bars = scenes[step], chart(step, episode.actions[step])
        both = Image.new("RGB", (scene.width + bars.width, FRAME_HEIGHT))
        both.paste(scene)
        both.paste(bars, (scene.width, 0))
        return both

    palette = frame(len(scenes) // 2).quantize(255, Image.Quantize.MAXCOVERAGE)
    frames = (frame(step).quantize(palette=palette, dither=Image.Dither.NONE) for step in range(len(scenes)))
    path.parent.mkdir(parents=True, exist_ok=True)
    milliseconds = max(1000 // env.metadata.get("render_fps", 4), 20)
    next(frames).save(path, "gif", save_all=True, append_images=frames, duration=milliseconds, loop=0, optimize=False)


def _write_maps(player: Player, space: spaces.Box, title: str, path: Path) -> None:
    low, high = space.low.astype(float), space.high.astype(float)
    first, second = np.meshgrid(*np.linspace(low, high, _MAP_CELLS).T)
    q = player.q_values(list(np.stack([first.ravel(), second.ravel()], axis=1).astype(space.dtype)))
    n_actions, figure = q.shape[1], Figure(figsize=(9, 3.8), dpi=120, layout="constrained")
    actions = {
        "cmap": ListedColormap(PALETTE[:n_actions]) if n_actions <= len(PALETTE) else "viridis",
        "vmin": -0.5,
        "vmax": n_actions - 0.5,
    }
    maps: list[tuple[str, np.ndarray, Any, Any]] = [
        ("Value: the largest Q", q.max(axis=1), {}, None),
        ("Greedy action", q.argmax(axis=1), actions, range(n_actions)),
    ]
    for axes, (name, values, style, ticks) in zip(figure.subplots(1, 2), maps, strict=True):
        image = axes.imshow(
            values.reshape(first.shape),
            origin="lower",
            extent=(low[0], high[0], low[1], high[1]),
            aspect="auto",
            interpolation="nearest",
            **style,
        )
        figure.colorbar(image, ticks=ticks)
        axes.set(title=name, xlabel="Observation 0", ylabel="Observation 1")
    figure.suptitle(textwrap.fill(title, 120))
    figure.savefig(path)


def play_trial(
    folder: Path, variant: str | None, seed: int | None, env: str | None, snapshot: Any, out: Path | None
) -> list[Path]:
    """Play one greedy episode. Returns the files that were written."""
    if out is not None and out.suffix.lower() != ".gif":
        raise InputError(f"--out: should end in .gif (got {out}).")
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame would look for a screen and a sound card
        os.environ.setdefault(driver, "dummy")
    results = load_results(folder)
    runs, trial = results.find(variant, seed, env)
    (model, stored), settings = stored_agent(results, variant, seed, snapshot, env), TrialSettings.parse(trial.settings)
    title = f"{runs.label}, seed {trial.seed}, {snapshot}"
    gif = out or default_folder(results) / "play" / f"{slug(runs.env)}-{slug(runs.label)}-{trial.seed}-{snapshot}.gif"
    with closing(seeded_env(settings, trial.seed)) as plain:
        can_render = "rgb_array" in plain.metadata.get("render_modes", ())
    with (
        closing(seeded_env(settings, trial.seed, **{"render_mode": "rgb_array"} if can_render else {})) as stage,
        report_style(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*WARN: (No render fps|RGB-array rendering)")  # both are provided for
        player, space = Player(model, stage), stage.observation_space
        player.wrapper_state = stored.wrapper_state
        _write_gif(player, stage, trial.seed, title, gif)
        if not (isinstance(space, spaces.Box) and space.shape == (2,) and space.is_bounded()):
            return [gif]
        maps = gif.with_name(f"{gif.stem}-maps.png")
        _write_maps(player, space, f"{find_spec(settings.env).id}: {title}", maps)
    return [gif, maps]
