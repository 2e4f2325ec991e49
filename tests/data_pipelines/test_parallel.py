import multiprocessing
import os
import signal
import time

import pytest

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.parallel import map_in_processes
from tests.data_pipelines.processes import is_running, list_children, start_python, wait_until

# Each program prints a line once its workers are running, and keeps them busy.
PROGRAMS = {
    "map_in_processes": """
import time
from data_pipelines import parallel
for result in parallel.map_in_processes(time.sleep, [0, 999, 999], 2):
    print(result)
""",
    "video_pool": """
import time, joblib
from data_pipelines import parallel
with parallel.open_video_pool([]) as pool:
    for result in pool(map(joblib.delayed(time.sleep), [0, 999, 999])):
        print(result)
""",
    "loader": """
import time, numpy
from data_pipelines import clip_reader, loader, sampling, sources, views
videos = sources.collect_videos(numpy.zeros((9, 8, 8, 3), "uint8"))
reader = clip_reader.ClipReader(sampling.ClipConfig(1, 8, 5), [views.Adjacent(1)])
for batch in loader.stream_batches(videos, reader, 2, 0, worker_count=1):
    print(batch.video)
    time.sleep(999)
""",
}


def test_one_worker_runs_in_this_process():
    assert list(map_in_processes(lambda _: os.getpid(), [0], 1, pytest.fail)) == [os.getpid()]


@pytest.mark.slow
def test_results_come_in_completion_order(tmp_path):
    def wait_for_file(name):
        return wait_until((tmp_path / name).exists) and name

    results = map_in_processes(wait_for_file, ["late", "early"], 2, (tmp_path / "early").touch)
    assert next(results) == "early"
    (tmp_path / "late").touch()
    assert list(results) == ["late"]


@pytest.mark.slow
def test_closing_generator_stops_workers():
    results = map_in_processes(lambda seconds: time.sleep(seconds) or os.getpid(), [0, 999, 999], 2)
    pid = next(results)
    results.close()
    assert not is_running(pid)


@pytest.mark.slow
def test_workers_ignore_sigint():
    assert list(map_in_processes(signal.raise_signal, [signal.SIGINT], 2)) == [None]


@pytest.mark.slow
def test_killed_worker_raises_user_error():
    with pytest.raises(UserError, match="worker process was killed"):
        list(map_in_processes(signal.raise_signal, [signal.SIGKILL], 2))


@pytest.mark.slow
def test_worker_error_propagates():
    def raise_error(parameter):
        raise ArgumentError(parameter, "Invalid.")

    with pytest.raises(ArgumentError) as error:
        list(map_in_processes(raise_error, ["data"], 2))
    assert error.value.parameter == "data"


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("program", PROGRAMS)
def test_workers_exit_with_parent(program, signal_number):
    with start_python(PROGRAMS[program]) as process:
        assert process.stdout.readline()
        children = list_children(process.pid)
        process.send_signal(signal_number)
        assert children and wait_until(lambda: not any(map(is_running, children)))


@pytest.mark.slow
def test_worker_can_spawn_processes():
    """Grain starts its loader workers with the `spawn` method."""

    def spawn_process(_):
        process = multiprocessing.get_context("spawn").Process(target=os.getpid)
        process.start()
        process.join()
        return process.exitcode

    assert list(map_in_processes(spawn_process, [0], 2)) == [0]
