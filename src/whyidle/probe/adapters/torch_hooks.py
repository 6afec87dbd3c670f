"""PyTorch: optimizer steps, backward passes, compiling and the profiler. `Module.__call__` is left alone."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from .. import frames, origins
from ..clock import BACKWARD, COMPILE, GRADIENT, OPTIMIZER
from ..window import UnavailableError

if TYPE_CHECKING:
    from ..recorder import Recorder

_TIMED_BACKWARD_STEPS = 50
_PROFILERS = (
    "profiler.profile.__init__",
    "autograd.profiler.profile.__init__",
    "autograd.profiler.profile._prepare_trace",
    "autograd.profiler.emit_nvtx.__init__",
    "autograd.profiler.emit_itt.__init__",
    "autograd.profiler_legacy.profile.__init__",
)


class Hooks:
    def __init__(self, recorder: Recorder, torch: Any) -> None:
        self._recorder, self._torch = recorder, torch
        self._profile: Any = None
        before_2_3 = getattr(torch._utils, "is_compiling", bool)
        self._is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", before_2_3)
        recorder.profilers["torch"], recorder.describers["torch"] = self, self._describe
        wrap = recorder.patches.wrap
        for path in _PROFILERS:
            wrap(torch, path, lambda *_: recorder.window.give_way())
        timing = self._before_backward, self._after_backward
        entries = ["_engine_run_backward"] if hasattr(torch.autograd, "_engine_run_backward") else ["backward", "grad"]
        self._backward_undos = [wrap(torch.autograd, name, *timing) for name in entries]
        wrap(torch, "optim.Optimizer.__init__", self._expect_optimizer)
        for switch in ("set_detect_anomaly", "detect_anomaly"):
            wrap(torch, f"autograd.{switch}.__init__", self._note_anomaly_site)
        if torch.is_anomaly_enabled():  # before this recording began
            recorder.facts["debug"] = {"what": origins.ANOMALY, "site": origins.switches.get(origins.ANOMALY)}
        recorder.watcher.after("torch._dynamo", self._hook_compiler)
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        recorder.patches.on_undo(register(self._after_optimizer_step).remove)

    def _expect_optimizer(self, *_: Any) -> None:
        self._recorder.expected_source = OPTIMIZER

    def _after_optimizer_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._is_compiling():  # a constant to the compiler, so the rest is never traced
            return
        recorder = self._recorder
        if recorder.patches.active:
            try:
                clock = recorder.clock
                if clock.source >= OPTIMIZER and get_ident() == recorder.thread:  # the usual case, one call shorter
                    clock.step(OPTIMIZER, id(optimizer))
                else:
                    recorder.step(OPTIMIZER, id(optimizer), "torch")
            except Exception:
                recorder.fault()

    def _before_backward(self, *_: Any) -> int | None:
        clock = self._recorder.clock
        return clock.enter(BACKWARD) if clock.state < BACKWARD and self._recorder.owns_thread() else None

    def _after_backward(self, previous: int, args: Any, result: Any, error: object) -> None:
        recorder = self._recorder
        recorder.clock.switch(previous)
        if recorder.clock.source <= GRADIENT and error is None:
            recorder.step(GRADIENT, None, "torch")
        elif recorder.clock.steps > _TIMED_BACKWARD_STEPS and not recorder.is_distributed():
            for undo in filter(None, self._backward_undos):
                undo()  # from here on it is needed only to compare ranks

    def _note_anomaly_site(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if args[1] if len(args) > 1 else kwargs.get("mode", True):
            self._recorder.facts["debug"] = {"what": origins.ANOMALY, "site": frames.user_site()}

    def _hook_compiler(self, dynamo: Any) -> None:
        recorder = self._recorder
        if not recorder.patches.active:
            return
        recorder.events.time(dynamo, "convert_frame._compile", COMPILE, "torch.compile")

        def note_reasons(token: Any, args: Any, reasons: Any, error: object) -> None:
            if reasons and recorder.owns_thread():
                reason = str(reasons[0]).splitlines()[0].split(": ", 1)[-1].split("#")[0].strip()
                recorder.events.tally(COMPILE, "torch.compile", 0, frames.user_site(), 0, reason)

        for ending in ("reasons", "reason"):  # older releases use the singular for the same list
            path = f"convert_frame.get_and_maybe_log_recompilation_{ending}"
            recorder.patches.wrap(dynamo, path, lambda *_: 1, note_reasons)
        # After a graph break the compiler takes on every frame that runs, and it would take on ours.
        evaluator = self._torch._C._dynamo.eval_frame
        for code in _own_code():
            if hasattr(evaluator, "set_code_exec_strategy"):
                action = evaluator._FrameAction
                evaluator.set_code_exec_strategy(code, evaluator._FrameExecStrategy(action.SKIP, action.DEFAULT))
            else:
                evaluator.skip_code(code)

    def _describe(self) -> dict[str, Any]:
        torch = self._torch
        facts: dict[str, Any] = {"version": str(torch.__version__), "threads": torch.get_num_threads()}
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            facts.update(rank=torch.distributed.get_rank(), world_size=torch.distributed.get_world_size())
        if torch.cuda.is_initialized():  # asking anything earlier would initialise it
            used = max(range(torch.cuda.device_count()), key=torch.cuda.max_memory_reserved)
            if peak := torch.cuda.max_memory_reserved(used):
                total = torch.cuda.get_device_properties(used).total_memory
                facts.update(uses_gpu=True, gpu_peak_bytes=peak, gpu_total_bytes=total)
        return facts

    def start(self, folder: str) -> bool:
        torch = self._torch
        if torch.autograd._profiler_enabled():
            return False
        if not torch.autograd.kineto_available():  # as in conda-forge's older builds
            raise UnavailableError("This PyTorch was built without Kineto, its profiler.")
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_initialized() else [kinds.CPU]
        self._profile = torch.profiler.profile(activities=activities, record_shapes=True)
        self._profile.start()
        return True

    def mark(self, name: str) -> Any:
        return self._torch.profiler.record_function(name)

    def stop(self, folder: str) -> None:
        profile, self._profile = self._profile, None
        profile.stop()
        profile.export_chrome_trace(os.path.join(folder, "trace.json"))


def _own_code() -> list[CodeType]:
    package = __name__.rsplit(".", 2)[0]
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package + ".")]
    members = [member for module in modules for member in vars(module).values()]
    members += [inner for member in members if isinstance(member, type) for inner in vars(member).values()]
    codes = [
        each.__code__ for each in members if isinstance(each, FunctionType) and each.__module__.startswith(package)
    ]
    for code in codes:  # the list grows by the functions nested in each
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return codes
