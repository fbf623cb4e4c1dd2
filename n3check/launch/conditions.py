"""The settings of a process that may change a fit's bits, each as a change to a job."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from n3check.core.environment import available_cores
from n3check.core.errors import CouldNotRun
from n3check.core.job import Job

Change = Callable[[Job], Job]
_ONE_THREAD = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def changed_by(name: str, environment: dict[str, Any]) -> tuple[str, Change]:
    """A condition's label and change, for a fit that ran here. `CouldNotRun` says why not."""
    gpu, jax = environment["device"] == "gpu", environment["backend"] == "jax"
    if name in ("tf32", "device") and not gpu:
        raise CouldNotRun("the fit does not run on a GPU")
    if jax and (name in ("onednn", "xla") or (name == "determinism" and not gpu)):
        raise CouldNotRun("JAX has no such setting here")
    if name in ("threads", "backend") and "program" in environment:
        raise CouldNotRun(f"{environment['program']} is checked with its own")
    if name == "threads" and available_cores() == 1:
        raise CouldNotRun("there is only one core")

    onednn = "1" if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" else "0"
    other = "tensorflow" if jax else "jax"
    choices: dict[str, tuple[str, Change]] = {
        "threads": ("one thread", lambda job: _with(_ONE_THREAD, replace(job, threads=1))),
        "onednn": (
            f"oneDNN {'on' if onednn == '1' else 'off'}",
            partial(_with, {"TF_ENABLE_ONEDNN_OPTS": onednn}),
        ),
        "xla": (
            "XLA on",
            partial(_with, {"TF_XLA_FLAGS": "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"}),
        ),
        "determinism": ("op determinism on", partial(_determinism, True)),
        "tf32": ("TF32 off", partial(_tf32, False)),
        "device": ("on the CPU", lambda job: replace(job, device="cpu")),
        "backend": (f"on {other}", lambda job: replace(job, backend=other)),  # type: ignore[arg-type]
    }
    if gpu and not environment.get("own_settings"):  # n3check has made both settings strict
        choices["determinism"] = "op determinism off", partial(_determinism, False)
        choices["tf32"] = "TF32 on", partial(_tf32, True)
    return choices[name]


def _with(variables: dict[str, str], job: Job) -> Job:
    return replace(job, variables=tuple(variables.items()))


def _determinism(on: bool, job: Job) -> Job:
    flag = f"--xla_gpu_deterministic_ops={str(on).lower()}"
    return _with({"TF_DETERMINISTIC_OPS": str(int(on)), "XLA_FLAGS": flag}, job)


def _tf32(on: bool, job: Job) -> Job:
    precision = "tensorfloat32" if on else "highest"
    variables = {"NVIDIA_TF32_OVERRIDE": str(int(on)), "JAX_DEFAULT_MATMUL_PRECISION": precision}
    return _with(variables, job)
