"""Times `search`, `cluster`, `explore` and its page, on generated embeddings.

python -m benchmarks.exploration [--search-rows=1000000] [--page-rows=100000] [--features=512]
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright
from sklearn.neighbors import NearestNeighbors

import temporal_jax
from benchmarks import harness
from data_pipelines import synthetic

_WINDOW, _HOP, _RECORDING_COUNT, _STATE_COUNT, _ROWS_PER_STATE = 0.2, 0.1, 10, 30, 40
_FRAME_RATE, _REPEAT_COUNT = 2, 20
_COMMAND = Path(sys.executable).with_name("temporal-jax")
# Records the milliseconds from each input event to the end of the frame that shows its result.
_RECORD_LATENCIES = """
window.latencies = [];
for (const type of ["pointerup", "wheel", "change"]) {
  addEventListener(type, (event) => requestAnimationFrame(() => setTimeout(
    () => latencies.push(performance.now() - event.timeStamp)
  )), true);
}
"""
_IS_PLAYING = (
    "() => (video => video.readyState > 2 && !video.seeking)(document.querySelector('#player'))"
)


def write_embeddings(directory: Path, row_count: int, feature_count: int) -> Path:
    """Writes noisy windows of recurring states, for recordings in `directory`."""
    rng, windows_per_recording = np.random.default_rng(0), -(-row_count // _RECORDING_COUNT)
    prototypes = 1 + rng.standard_normal((_STATE_COUNT, feature_count), np.float32)
    embeddings = rng.standard_normal((row_count, feature_count), np.float32)
    for first in range(0, row_count, _ROWS_PER_STATE):
        embeddings[first : first + _ROWS_PER_STATE] += prototypes[rng.integers(_STATE_COUNT)]
    indices, offsets = np.divmod(np.arange(row_count), windows_per_recording)
    paths = np.array([f"{index}.mp4" for index in range(_RECORDING_COUNT)])[indices]
    np.savez(
        file := directory / f"{row_count}.npz",
        paths=paths,
        embeddings=embeddings,
        start=_HOP * offsets,
        end=_HOP * offsets + _WINDOW,
        root=str(directory),
        window=_WINDOW,
        hop=_HOP,
    )
    return file


def write_recordings(directory: Path, row_count: int) -> None:
    frame_count = int((row_count / _RECORDING_COUNT * _HOP + _WINDOW) * _FRAME_RATE) + 1
    frames = synthetic.render_motion("orbit", np.random.default_rng(0))
    synthetic.write_video(
        directory / "0.mp4", frames[np.arange(frame_count) % len(frames)], _FRAME_RATE
    )
    for index in range(1, _RECORDING_COUNT):
        shutil.copy(directory / "0.mp4", directory / f"{index}.mp4")


def time_call[T](function: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def print_timing(title: str, seconds: Sequence[float], note: str = "") -> None:
    maximum = f"{max(seconds):.3f}" if len(seconds) > 1 else ""
    print(f"| {title} | {statistics.median(seconds):.3f} | {maximum} | {note} |", flush=True)


def report_command(title: str, *arguments: object) -> None:
    timing = harness.time_command(_COMMAND, *arguments)
    print_timing(title, timing.seconds, f"{timing.peak_bytes / 1e9:.2f} GB of memory")


def report_search(file: Path, row_count: int) -> None:
    seconds, index = time_call(temporal_jax.load_index, file)
    print_timing(f"`load_index`, {row_count:,} windows", [seconds])
    moments, rows = index.table.moments, np.linspace(0, row_count - 1, _REPEAT_COUNT).astype(int)
    queries = [(index.table.paths[i], start, end) for i, start, end in map(moments.get_span, rows)]
    print_timing("One query", [time_call(index.search, *query)[0] for query in queries])
    baseline = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(moments.vectors)
    print_timing(
        "One query with scikit-learn's `NearestNeighbors`",
        [time_call(baseline.kneighbors, moments.vectors[[row]])[0] for row in rows[:5]],
        "Overlaps are not removed",
    )


def report_page(file: Path, executable: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page()
        page.set_viewport_size({"width": 1440, "height": 900})
        page.add_init_script(_RECORD_LATENCIES)
        start = time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_function(_IS_PLAYING)
        size = f"{file.stat().st_size / 1e6:.0f} MB of HTML"
        print_timing("Page: load, until a moment plays", [time.perf_counter() - start], size)

        def report_latency(title: str, send_event: Callable[[int], object]) -> None:
            seconds = []
            for index in range(_REPEAT_COUNT):
                page.evaluate("latencies = []")
                send_event(index)
                seconds.append(page.wait_for_function("() => latencies[0]").json_value() / 1000)
            print_timing(f"Page: {title}", seconds)

        def click_canvas(selector: str, index: int) -> None:
            page.locator(selector).first.click(position={"x": 20 + 20 * index, "y": 10 + index})

        def name_cluster(index: int) -> None:
            page.locator("#legend input").first.fill(f"class {index}")
            page.keyboard.press("Enter")

        report_latency("click on a timeline", lambda index: click_canvas(".timeline canvas", index))
        report_latency("click on the map", lambda index: click_canvas("#map-markers", index))
        report_latency("zoom the map", lambda index: page.mouse.wheel(0, (-30, 30)[index % 2]))
        report_latency("name a cluster", name_cluster)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search-rows", type=int, default=1_000_000)
    parser.add_argument("--page-rows", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=512)
    options = parser.parse_args()
    if not (executable := shutil.which("chromium")):
        sys.exit("chromium is not on the PATH.")
    print(f"{options.features} features, {harness.CORE_COUNT} cores\n")
    print("| Operation | Median (s) | Maximum (s) | Note |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_recordings(directory, options.page_rows)
        # In another process, because a command's peak memory starts at that of its parent.
        files = {
            row_count: harness.run_in_subprocess(
                "benchmarks.exploration:write_embeddings",
                directory=directory,
                row_count=row_count,
                feature_count=options.features,
            )
            for row_count in (options.page_rows, options.search_rows)
        }
        for row_count, file in files.items():
            title = f"`cluster`, {row_count:,} windows"
            report_command(title, "cluster", file, f"--out={file.with_suffix('.csv')}")
        for title in (f"`explore`, {options.page_rows:,} windows", "The same, with videos reused"):
            report_command(title, "explore", files[options.page_rows], f"--out={directory}/page")
        report_page(directory / "page/index.html", executable)
        report_search(files[options.search_rows], options.search_rows)


if __name__ == "__main__":
    main()
