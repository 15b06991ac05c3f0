"""A worker that has rehearsed compiles nothing more on the way from a message to an engine."""

import gc
import subprocess
import sys

from numba.core.dispatcher import Dispatcher

from tests.cluster.test_routing import FEW, marks_for, opened, visits
from tests.kafka.brokers import ROOT
from tiderec.schema import configuration
from tiderec.workers.cluster.rehearsal import rehearse_worker

ON_THE_WAY = ("tiderec.workers", "tiderec.stream", "tiderec.schema", "tiderec.state.routed")


def loaded():
    kernels = (one for one in gc.get_objects() if isinstance(one, Dispatcher) and one.__module__.startswith(ON_THE_WAY))
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}


def test_in_a_new_process():
    done = subprocess.run([sys.executable, "-m", __name__], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    rehearse_worker(configuration.build(FEW))
    rehearsed = loaded()
    assert "river.drift" in sys.modules
    cluster = opened()
    cluster.send(marks_for(visits(600), 0))
    cluster.settle()
    assert cluster.records(cluster.topics.routed) and rehearsed
    assert loaded() == rehearsed, loaded() - rehearsed
