"""The text that the command prints."""

from collections.abc import Iterator, Sequence

from .analysis import Analysis
from .binaries import Function
from .cycles import Step
from .names import Kernel, short_name


def title(function: Function, kernel: Kernel | None) -> str:
    return str(kernel) if kernel else f"sm_{function.architecture} {short_name(function.signature)}"


def summary(analyses: Sequence[Analysis]) -> Iterator[str]:
    persistent = [["kernel", "threads", "registers", "spills", "in loop", "instructions"]]
    persistent[0] += ["latency", "link", "busy", "with"]
    others = [["kernel", "registers", "spills", "stack bytes"]]
    for analysis in analyses:
        function, step = analysis.function, analysis.step
        name = title(function, analysis.kernel)
        if not step:
            others.append(
                [name, *map(str, (function.registers, analysis.spills, function.stack_bytes))]
            )
            continue
        figures = (
            function.threads,
            function.registers,
            analysis.spills,
            sum(instruction.is_spill for instruction in step.loop.body),
            f"{step.loop.instructions_per_step:.1f}",
            *step.cost,
            step.resource,
        )
        persistent.append([name, *map(str, figures)])
    for rows in (others, persistent):
        if len(rows) > 1:
            yield from _aligned(rows)
            yield ""


def annotated(name: str, step: Step) -> Iterator[str]:
    loop, (issued, period) = step.loop, step.timeline
    yield (
        f"{name}: {loop.steps} steps in {period:.0f} cycles, "
        f"through {len(loop.path)} of the loop's {len(loop.body)} instructions"
    )
    yield "cycle  late  stall  write  read  wait    address"
    due = 0.0
    for instruction, cycle in zip(loop.path, issued, strict=True):
        late = f"+{cycle - due:.0f}" if cycle - due >= 1 else ""
        writes, reads = ("" if s is None else s for s in (instruction.writes, instruction.reads))
        waits = "".join(map(str, instruction.waits))
        yield (
            f"{cycle:5.0f} {late:>5} {instruction.stall:6} {writes:>6} {reads:>5}  {waits:6}  "
            f"{instruction}"
        )
        due = cycle + instruction.stall
    yield ""


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
