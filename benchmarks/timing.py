"""Timing and resource measurements. Times are in milliseconds unless a name says otherwise."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

BARE_PYTHON_ARGV = [sys.executable, "-c", "pass"]
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_once(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def measure_median(action, runs=200, seconds=2, before=None):
    """Return the median time of `action`. `before` is called, untimed, before each run.

    It runs at least three times, and then until `runs` runs or `seconds` in total are reached.
    """
    times_ms = []
    while len(times_ms) < 3 or (len(times_ms) < runs and sum(times_ms) < seconds * 1000):
        if before:
            before()
        times_ms.append(measure_once(action))
    return statistics.median(times_ms)


def make_process_runner(sandbox, argv, env=None):
    """Return a function that runs `argv` to completion, with minimal spawning overhead."""
    argv = [str(word) for word in argv]
    program = shutil.which(argv[0], path=sandbox.env["PATH"])
    env = sandbox.env | (env or {})
    file_actions = [
        (os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)
    ]

    def run_process():
        _, status = os.waitpid(os.posix_spawn(program, argv, env, file_actions=file_actions), 0)
        assert os.waitstatus_to_exitcode(status) in (0, 1, 3), argv

    return run_process


def measure_against_bare_start(sandbox, argv, before=None, seconds=0.5):
    """Return the median time of `argv` and its ratio to `python -c pass`, run alternately."""
    run_bare, bare_times_ms = make_process_runner(sandbox, BARE_PYTHON_ARGV), []

    def prepare_run():
        bare_times_ms.append(measure_once(run_bare))
        if before:
            before()

    elapsed_ms = measure_median(
        make_process_runner(sandbox, argv), runs=40, seconds=seconds, before=prepare_run
    )
    return elapsed_ms, elapsed_ms / statistics.median(bare_times_ms)


def measure_with_peak_memory(sandbox, argv):
    """Return one run's time and the peak MB of its largest process, measured by a small parent."""
    process = sandbox.run_command("-c", PEAK_MEMORY_SCRIPT, *argv, program=sys.executable)
    elapsed_seconds, kilobytes = map(float, process.stdout.split())
    return elapsed_seconds * 1000, kilobytes * 1024 / 1e6


def measure_daemon_start(sandbox):
    """Return the median time until a daemon is ready, and the pid of the one left running."""

    def start_daemon():
        daemon = sandbox.spawn_process("traces-daemon", stderr=subprocess.PIPE)
        daemons.append(daemon)
        next(line for line in daemon.stderr if b'"ready"' in line)

    daemons = []
    return measure_median(start_daemon, runs=3, before=sandbox.close), daemons[-1].pid


def measure_idle_cpu(pid, seconds):
    time.sleep(3)
    before = read_cpu_seconds(pid)
    time.sleep(seconds)
    return (read_cpu_seconds(pid) - before) / seconds


def read_cpu_seconds(pid):
    """Return the CPU time of the live threads of `pid`. Linux only, like `read_peak_megabytes`."""
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def read_peak_megabytes(pid):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6
