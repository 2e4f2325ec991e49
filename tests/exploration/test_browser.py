"""The page of `explore` in Chromium, opened from disk."""

import io
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import temporal_jax
from data_pipelines import sources
from tests.exploration import files

pytestmark = pytest.mark.slow

# With windows of 2 s at a hop of 1 s, each recording lasts 12 s. Cluster 1 is the state 0.
STATES = {"a.mp4": "00000111222", "b.avi": "11110000000"}
_TIMEOUT_MILLISECONDS = 60_000


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    expect.set_options(timeout=_TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=executable))
        browser.close()


@pytest.fixture
def open_page(browser):
    """Fails the test on a script error, a blocked resource, a dialog or a network request."""
    problems = []
    with browser.new_context(offline=True, viewport={"width": 1400, "height": 900}) as context:
        context.set_default_timeout(_TIMEOUT_MILLISECONDS)
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda line: line.type == "error" and problems.append(line.text))
        context.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))

        def write_and_open(embeddings, **options):
            file = temporal_jax.explore(embeddings, out="page #1", **options)
            page = context.new_page()
            page.goto(Path(file).absolute().as_uri())
            return page

        yield write_and_open
    assert problems == []


@pytest.fixture
def embeddings():
    """The second recording has a codec that browsers do not play."""
    files.write_recording("a.mp4")
    with av.open("b.avi", "w") as container:
        stream = container.add_stream("ffv1", 10)
        stream.codec_context.height, stream.codec_context.width = 24, 32
        for frame in files.create_ramp(12):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return files.write_windows("e.npz", STATES)


@pytest.fixture
def page(open_page, embeddings):
    return open_page(embeddings, clusters=3)


def move_to_time(page, recording_index, seconds):
    box = page.locator(".timeline canvas").nth(recording_index).bounding_box()
    page.mouse.move(box["x"] + box["width"] * seconds / 12, box["y"] + 10)


def click_time(page, recording_index, seconds):
    move_to_time(page, recording_index, seconds)
    page.mouse.down()
    page.mouse.up()


def get_selection(page):
    bounds = (float(page.input_value(f"#range-{name}")) for name in ("start", "end"))
    return page.inner_text("#moment-name"), *bounds


def enter_text(locator, text):
    locator.fill(text)
    locator.press("Enter")


def name_class(page, index, name):
    enter_text(page.locator("#legend input").nth(index), name)


def download_segments(page):
    """Returns the table as the data pipeline reads it from another directory."""
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as("downloads/segments.csv")
    videos = sources.collect_videos("downloads/segments.csv")
    return sorted((os.path.relpath(v.path), *v.segment, v.label) for v in videos)


def wait_until_playing(video, start, end):
    condition = "([v, a, b]) => !v.paused && !v.seeking && v.currentTime > a && v.currentTime < b"
    video.page.wait_for_function(condition, arg=[video.element_handle(), start, end])


def test_timeline_click_plays_that_moment(page):
    click_time(page, 1, 8)
    assert get_selection(page) == ("b.avi", 7, 9)
    wait_until_playing(player := page.locator("#player"), 7.2, 8.5)
    image = Image.open(io.BytesIO(player.screenshot())).convert("L")
    assert 65 < image.getpixel((image.width // 2, image.height // 2)) < 100


def test_playback_loops(page):
    click_time(page, 0, 4)
    wait_until_playing(player := page.locator("#player"), 4, 5)
    wait_until_playing(player, 3, 4)
    assert player.evaluate("video => video.played.end(video.played.length - 1)") < 12


def test_map_click_selects_point_under_pointer(page):
    box = page.locator("#map-markers").bounding_box()
    page.mouse.click(box["x"] + 1, box["y"] + 1)
    first = get_selection(page)
    page.mouse.click(box["x"] + box["width"] - 1, box["y"] + box["height"] - 1)
    states = [STATES[name][int(start)] for name, start, _ in (first, get_selection(page))]
    assert states[0] != states[1]


def test_neighbors_equal_search(page, embeddings):
    click_time(page, 0, 7)
    expected = temporal_jax.search(embeddings, "a.mp4", start=6, end=8, top_k=2)
    for index, result in enumerate(expected):
        card = page.locator(".neighbor").nth(index)
        name, time, _, similarity = card.inner_text().split()
        assert (name, time) == (Path(result["path"]).stem, f"0:0{result['start']}")
        assert float(similarity) == pytest.approx(result["similarity"], abs=0.02)
        wait_until_playing(card.locator("video"), result["start"], result["end"])
    card.click()
    assert get_selection(page) == (result["path"], result["start"], result["end"])


def test_named_clusters_equal_cluster_table(page, embeddings):
    for index in range(3):
        name_class(page, index, f"cluster_{index + 1}")
    expected = temporal_jax.cluster(embeddings, clusters=3)
    assert download_segments(page) == [row[:4] for row in expected]


def test_named_moment_splits_named_cluster(page):
    name_class(page, 0, "rest")
    click_time(page, 1, 8)
    enter_text(page.locator("#range-name"), "jump")
    click_time(page, 0, 1)
    page.click("#clear-name")
    assert download_segments(page) == [
        ("a.mp4", 2, 5.5, "rest"),
        ("b.avi", 4.5, 7, "rest"),
        ("b.avi", 7, 9, "jump"),
        ("b.avi", 9, 12, "rest"),
    ]


def test_dragged_range_can_be_corrected(page):
    move_to_time(page, 0, 9)
    page.mouse.down()
    move_to_time(page, 0, 3)
    page.mouse.up()
    np.testing.assert_allclose(get_selection(page)[1:], (3, 9), atol=0.05)
    enter_text(page.locator("#range-start"), "3.125")
    enter_text(page.locator("#range-end"), "99")
    enter_text(page.locator("#range-name"), "walk")
    assert download_segments(page) == [("a.mp4", 3.125, 12, "walk")]


def test_names_survive_reload(page):
    name_class(page, 2, "turn")
    click_time(page, 1, 8)
    enter_text(page.locator("#range-name"), "jump")
    page.reload()
    assert download_segments(page) == [("a.mp4", 8.5, 12, "turn"), ("b.avi", 7, 9, "jump")]


def test_other_clustering_keeps_only_named_ranges(page, open_page, embeddings):
    name_class(page, 0, "rest")
    click_time(page, 1, 8)
    enter_text(page.locator("#range-name"), "jump")
    assert download_segments(open_page(embeddings, clusters=2)) == [("b.avi", 7, 9, "jump")]


def test_undo_restores_discarded_names(page):
    name_class(page, 2, "turn")
    page.click("#discard-names")
    expect(page.locator("#download")).to_be_disabled()
    page.click("#undo")
    assert download_segments(page) == [("a.mp4", 8.5, 12, "turn")]


def test_loaded_labels_take_priority_over_clusters(open_page, embeddings):
    Path("t.csv").write_text("path,start,end,label\na.mp4,9,10,old\na.mp4,10,11,old\n")
    page = open_page(embeddings, labels="t.csv", clusters=3)
    name_class(page, 0, "new")
    page.click("#color-by-cluster")
    name_class(page, 2, "turn")
    expected = [(8.5, 9, "turn"), (9, 10, "new"), (10, 11, "new"), (11, 12, "turn")]
    assert [row[1:] for row in download_segments(page)] == expected
    page.uncheck("#include-loaded")
    assert download_segments(page) == [("a.mp4", 8.5, 12, "turn")]


def test_names_stay_text(open_page):
    name = "=<img src=x onerror=alert(1)>\"', <!--<script>{{7}}é.mp4"
    labels = ["</script><b>x</b>", '=SUM(1,"2")', "__proto__"]
    files.write_recording(name)
    files.write_windows("<b>.npz", {name: STATES["a.mp4"]}, labels=[labels[0]] + [""] * 10)
    page = open_page("<b>.npz", clusters=3)
    page.click("#color-by-cluster")
    for index in (1, 2):
        name_class(page, index, labels[index])
    click_time(page, 0, 1)
    wait_until_playing(page.locator("#player"), 0, 2)
    assert page.locator("img, b").count() == 0 and page.inner_text("#moment-name") == name
    assert labels[0] in page.inner_text("#moment-class")
    assert {(row[0], row[3]) for row in download_segments(page)} == {(name, x) for x in labels}
    cells = [cell for row in files.read_table("downloads/segments.csv") for cell in row]
    assert not any(cell.startswith("=") for cell in cells)


def test_missing_recording_shows_reason(open_page):
    page = open_page(files.write_windows("e.npz", {"gone.mp4": "0"}))
    expect(page.locator("#player-error")).to_have_text("Cannot play gone.mp4: it does not exist.")


def test_long_list_of_recordings_scrolls(open_page):
    page = open_page(files.write_windows("e.npz", {f"{i:03}.mp4": str(i % 8) for i in range(200)}))
    page.locator("#timelines").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    page.locator(".timeline", has_text="199.mp4").locator("canvas").click()
    assert get_selection(page) == ("199.mp4", 0, 2) and page.locator(".timeline").count() < 50
